"""Jobs that put Zarr chunks into shards, on a disk and in a bucket, against TensorStore."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numcodecs  # type: ignore[import-untyped]
import numpy as np
import s3fs  # type: ignore[import-untyped]
import shaping_proxy
import tensorstore
import zarr

from .job import Job, Scene, Work, frames, require

BLOSC = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
CODECS = [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "blosc", "configuration": {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "typesize": 2}},
]
CHUNK = (1, 128, 128)
SHARD = (16, 512, 512)
LINK = shaping_proxy.Profile(latency_s=0.03, p95_s=0.03, bandwidth=90e6, total=1e9, shapes_writes=True)


def bucket() -> Any:
    return s3fs.S3FileSystem(endpoint_url=os.environ["AWS_ENDPOINT_URL"], use_listings_cache=False)


def key_value_store(address: str) -> dict[str, Any]:
    if not address.startswith("s3://"):
        return {"driver": "file", "path": f"{address}/"}
    name, _, key = address.removeprefix("s3://").partition("/")
    reach = {"endpoint": os.environ["AWS_ENDPOINT_URL"], "aws_region": os.environ["AWS_REGION"]}
    return {"driver": "s3", "bucket": name, "path": f"{key}/", "aws_credentials": {"type": "environment"}, **reach}


def with_tensorstore(
    source: str, paths: Sequence[str], shard: Sequence[int], context: Mapping[str, Any], output: str
) -> None:
    """Copies arrays into shards, all at once."""
    shared = tensorstore.Context(context)
    writes = []
    for path in paths:
        spec = {"driver": "auto", "kvstore": key_value_store(f"{source}{path}")}
        old = tensorstore.open(spec, read=True, context=shared).result()
        inner = {"chunk_shape": old.chunk_layout.read_chunk.shape, "codecs": CODECS}
        metadata = {
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard}},
            "codecs": [{"name": "sharding_indexed", "configuration": inner}],
        }
        spec = {"driver": "zarr3", "kvstore": key_value_store(f"{output}{path}"), "metadata": metadata}
        new = tensorstore.open(spec, create=True, shape=old.shape, dtype=old.dtype, context=shared).result()
        writes.append(new.write(old))
    for write in writes:
        write.result()


def tensorstore_forms(source: str, paths: Sequence[str], shard: Sequence[int], remote: bool) -> dict[str, Work]:
    # The benchmark syncs each side once at its end, so TensorStore need not sync each file.
    unsynced = {"file_io_sync": False}
    contexts: dict[str, dict[str, Any]] = {"its defaults": unsynced}
    if remote:
        contexts["128 requests"] = {**unsynced, "s3_request_concurrency": {"limit": 128}}
    else:
        contexts["2 threads for files"] = {**unsynced, "file_io_concurrency": {"limit": 2}}
    return {name: partial(with_tensorstore, source, paths, shard, context) for name, context in contexts.items()}


def sharding(name: str, local: Path, source: str, output: str, shard: Sequence[int] = SHARD) -> Job:
    """Returns the job that shards the array at `source`. `local` is a copy of it on the disk."""

    def check(address: str) -> None:
        old = zarr.open_array(local)
        new = tensorstore.open({"driver": "zarr3", "kvstore": key_value_store(address)}).result()
        chunks = (new.chunk_layout.read_chunk.shape, new.chunk_layout.write_chunk.shape)
        last = old.shape[0] - 1
        require(chunks == (old.chunks, tuple(shard)) and np.array_equal(new[last], old[last]), address)

    forms = tensorstore_forms(source, [""], shard, remote="s3://" in source + output)
    arguments = ("apply", "--format", "zarr3", "--shards", "x".join(map(str, shard)), source)
    return Job(name, "TensorStore", forms, arguments, output, check)


def stack(scene: Scene) -> Path:
    """Returns a Zarr v2 stack of frames. It has 9,216 chunks of 32 KiB."""

    def write(path: Path) -> None:
        values = frames(0, (scene.scaled(144, least=16), 1024, 1024))
        zarr.create_array(path, data=values, chunks=CHUNK, compressors=BLOSC, zarr_format=2)

    return scene.input("stack.zarr", write)


def sharded_stack(scene: Scene) -> Path:
    """Returns a Zarr v3 stack of frames, with a shard for each frame."""

    def write(path: Path) -> None:
        values = frames(0, (scene.scaled(256, least=16), 1024, 1024))
        codec = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
        zarr.create_array(path, data=values, chunks=(1, 256, 256), shards=(1, 1024, 1024), compressors=codec)

    return scene.input("sharded.zarr", write)


def uploaded(scene: Scene, local: Path) -> str:
    files = bucket()
    key = f"bench/{local.name}"
    files.put(f"{local}/", key, recursive=True)
    scene.cleanups.callback(files.rm, key, recursive=True)
    return f"s3://{key}"


def into_shards(scene: Scene) -> Job:
    source = stack(scene)
    job = sharding(f"{zarr.open_array(source).nchunks:,} Blosc chunks into shards", source, str(source), "out.zarr")
    job.target = 2
    return job


def from_minio(scene: Scene) -> Job:
    source = sharded_stack(scene)
    return sharding("other shards, from MinIO", source, uploaded(scene, source), "out.zarr")


def to_minio(scene: Scene) -> Job:
    source = stack(scene)
    return sharding("chunks into shards, to MinIO", source, str(source), "s3://bench/out.zarr")


def over_a_link(scene: Scene) -> Job:
    source = sharded_stack(scene)
    address = uploaded(scene, source)
    direct = os.environ["AWS_ENDPOINT_URL"]
    os.environ["AWS_ENDPOINT_URL"] = scene.cleanups.enter_context(shaping_proxy.in_front_of(direct, LINK))
    scene.cleanups.callback(os.environ.update, AWS_ENDPOINT_URL=direct)
    return sharding("other shards, both behind a link of 30 ms", source, address, "s3://bench/out.zarr")


def plate(scene: Scene) -> Job:
    wells = [f"{'ABCDEFGH'[number % 8]}/{number // 8 + 1}" for number in range(scene.scaled(96))]
    levels = range(3)

    def write(path: Path) -> None:
        rows, columns = (sorted({well.split("/")[part] for well in wells}) for part in (0, 1))
        listed = [
            {"path": well, "rowIndex": rows.index(well[0]), "columnIndex": columns.index(well[2:])} for well in wells
        ]
        names = {"rows": [{"name": row} for row in rows], "columns": [{"name": column} for column in columns]}
        root = zarr.create_group(
            path, zarr_format=2, attributes={"plate": {"version": "0.4", "wells": listed, **names}}
        )
        axes = [{"name": "c", "type": "channel"}, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]
        datasets = [
            {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": [1, 2**level, 2**level]}]}
            for level in levels
        ]
        multiscales = [{"version": "0.4", "axes": axes, "datasets": datasets}]
        keys: Any = {"name": "v2", "separator": "/"}
        for seed, well in enumerate(wells):
            group = root.create_group(well, attributes={"well": {"version": "0.4", "images": [{"path": "0"}]}})
            image = group.create_group("0", attributes={"multiscales": multiscales})
            values = frames(seed, (2, 1024, 1024))
            for level in levels:
                small = values[:, :: 2**level, :: 2**level]
                image.create_array(
                    str(level), data=small, chunks=(1, 256, 256), compressors=BLOSC, chunk_key_encoding=keys
                )

    source = scene.input("plate.zarr", write)
    paths = [f"/{well}/0/{level}" for well in wells for level in levels]
    shard = (2, 1024, 1024)

    def check(output: str) -> None:
        for path in (paths[0], paths[-1]):
            new = zarr.open_array(f"{output}{path}")
            require(new.shards and np.array_equal(new[...], zarr.open_array(f"{source}{path}")[...]), output)

    # TensorStore writes only the arrays, and none of the plate's own metadata.
    forms = tensorstore_forms(str(source), paths, shard, remote=False)
    arguments = ("apply", "--format", "zarr3", "--shards", "x".join(map(str, shard)), source)
    return Job(
        f"an OME-Zarr plate of {len(wells)} wells into shards", "TensorStore", forms, arguments, "out.zarr", check
    )
