"""`record` saves what a program meant to read: through Dask, asynchronous calls, sparse matrices and joined files."""

import anndata
import numpy as np
import pandas
import pytest
import scipy.sparse
import xarray
import zarr
from support.recording import record, selections


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    random = np.random.default_rng(0)
    zarr.create_array(folder / "a.zarr", name="g/a", data=random.random((40, 30), "f4"), chunks=(8, 8))
    zarr.create_array(folder / "old.zarr", data=random.random((40, 30), "f4"), chunks=(8, 8), zarr_format=2)
    # Three files of four steps each. Ten days lie between steps, so the months cross the files.
    (folder / "in").mkdir()
    times = pandas.date_range("2000-01-05", periods=12, freq="10D")
    for number in range(3):
        variables = {name: (("time", "lat", "lon"), random.random((4, 6, 8), "f4")) for name in "tu"}
        field = xarray.Dataset(variables, {"time": times[4 * number : 4 * number + 4], "lat": np.arange(6) * 10})
        field.to_netcdf(folder / f"in/{number}.nc", encoding={name: {"chunksizes": (1, 6, 8)} for name in "tu"})
    # Row number n has n values, so that rows cannot be found by taking them to be equally long.
    triangle = scipy.sparse.csr_matrix(np.tri(30, k=-1, dtype="f4"))
    cells = anndata.AnnData(triangle, layers={"by_gene": triangle.T.tocsc()})
    cells.write_h5ad(folder / "c.h5ad")
    cells.write_zarr(folder / "c.zarr")
    anndata.io.write_elem(zarr.open_group(folder / "c.zarr", use_consolidated=False), "copy", triangle)
    return folder.resolve()


def test_dask_is_followed_through_joined_files(chunkbench, data):
    # Each expression, with what it needs of the second file.
    needs = {
        "t.isel(lat=3, lon=4)": ":,3,4",
        "t.isel(time=slice(2, 6)).sel(lat=slice(10, 20))": "0:2,1:3,:",
        "t.isel(time=[0, 5, 7], lon=1)": "[1,3],:,1",
        "t.mean('time').isel(lat=1, lon=2)": ":,1,2",
        "t.std('lon').T.isel(lat=5)": ":,5,:",
        "t.argmax('time').isel(lon=7)": ":,:,7",
        "t.cumsum('time').isel(time=11, lat=2)": ":,2,:",
        "t.isel(lat=slice(1, 4)).groupby('time.month').mean()": ":,1:4,:",
        "t.resample(time='MS').max().isel(time=2, lon=3)": "2:4,:,3",
        "t.rolling(time=3).mean().isel(lat=0, lon=5)": ":,0,5",
        "t.expand_dims('member').isel(lat=4)": ":,4,:",
        "t.stack(place=('lat', 'lon')).isel(time=5)": "1,:,:",
        "t.chunk(time=-1).isel(time=0, lat=2, lon=2)": ":,2,2",
        "t.chunk(lon=4).isel(lat=2, lon=5)": ":,2,4:8",
        "t.data.map_overlap(abs, depth={1: 1}, boundary='none')[:, 3, 6]": ":,2:5,6",
        "dask.array.stack([ds.u.data, t.data])[1, :, 1, 1]": ":,1,1",
        "ds.isel(lat=5, lon=0)": ":,5,0",
    }
    reads, _ = record(
        chunkbench,
        data,
        f"""
        import dask.array, xarray
        ds = xarray.open_mfdataset("in/*.nc", parallel=True, engine="h5netcdf")
        t = ds.t
        for expression in {list(needs)}:
            eval(expression).compute()
        """,
    )
    assert selections(reads, data / "in/1.nc", "t") == list(needs.values())
    assert selections(reads, data / "in/1.nc", "u") == [":,5,0"]
    assert {read["dask_chunks"] for read in reads if read["array"] == "t"} == {"default"}


def test_work_that_is_given_to_a_client(chunkbench, data):
    reads, _ = record(
        chunkbench,
        data,
        """
        import dask.array, distributed
        x = dask.array.from_zarr("a.zarr", component="g/a")
        with distributed.Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None) as client:
            client.compute((x + 1)[:, 11]).result()
            distributed.wait((x + 1)[3:5].persist())
        """,
    )
    assert selections(reads, data / "a.zarr", "g/a") == [":,11", "3:5,:"]


def test_asynchronous_reads_are_logged_once(chunkbench, data):
    reads, _ = record(
        chunkbench,
        data,
        """
        import asyncio, numpy as np, tensorstore, zarr

        def open_store(driver, path):
            return tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": path}}).result()

        async def main():
            a = zarr.open_array("a.zarr", path="g/a", mode="r")
            a[1]
            await a.async_array.getitem((2, slice(3, 9)))
            await a.async_array.oindex.getitem(([2, 4], [7, 9]))
            await a.async_array.vindex.getitem(([2, 4], [7, 9]))
            view = open_store("zarr3", "a.zarr/g/a")
            view[3, 2:20:3].read().result()
            await view.T[4:6].translate_to[0].read()
            np.asarray(view.oindex[[1, 5], [2, 7]])
            view[[1, 5], [2, 7]].read().result()
            open_store("zarr", "old.zarr").astype("float64")[9].read().result()

        asyncio.run(main())
        """,
    )
    assert selections(reads, data / "a.zarr", "g/a") == ["1,:", "2,3:9", "[2,4],[7,9]", "2,7", "4,9"]
    assert selections(reads, data / "a.zarr/g/a", "") == ["3,2:18:3", ":,4:6", "[1,5],[2,7]", "1,2", "5,7"]
    assert selections(reads, data / "old.zarr", "") == ["9,:"]
    assert {read["library"] for read in reads} == {"zarr-python", "TensorStore"}


def test_the_arrays_of_a_sparse_matrix_are_read_as_its_rows(chunkbench, data):
    reads, _ = record(
        chunkbench,
        data,
        """
        import h5py, zarr
        # The 435 values lie in 30 rows. Without `indptr`, the second third of them counts as that of the rows.
        zarr.open_array("c.zarr/copy/data", mode="r")[145:290]
        for file in (h5py.File("c.h5ad"), zarr.open("c.zarr", mode="r")):
            for matrix in (file["X"], file["layers/by_gene"]):
                start, _, stop = matrix["indptr"][20:23]
                matrix["data"][start:stop], matrix["indices"][start:stop]
                indptr = matrix["indptr"][:]
                matrix["data"][indptr[5] : indptr[9]]
        """,
    )
    for name in ("c.h5ad", "c.zarr"):
        assert selections(reads, data / name, "X") == ["20:22,:", "5:9,:"]
        assert selections(reads, data / name, "layers/by_gene") == [":,20:22", ":,5:9"]
    assert selections(reads, data / "c.zarr", "copy") == ["10:20,:"]
    assert len(reads) == 9


def test_a_bucket_is_saved_by_its_address_alone(chunkbench, data, bucket):
    url = bucket.upload(data / "old.zarr")
    program = f"""
        import obstore.store, tensorstore, zarr
        endpoint = os.environ["AWS_ENDPOINT_URL"]
        keys = {{name.lower(): os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}}
        store = obstore.store.from_url({url!r}, endpoint=endpoint, client_options={{"allow_http": True}}, **keys)
        zarr.open_array(zarr.storage.ObjectStore(store, read_only=True), mode="r")[1]
        kvstore = {{"driver": "s3", "bucket": {bucket.name!r}, "path": "old.zarr/", "endpoint": endpoint}}
        kvstore |= {{"aws_region": "us-east-1", "aws_credentials": {{"type": "environment"}}}}
        tensorstore.open({{"driver": "zarr", "kvstore": kvstore}}).result()[2].read().result()
        """
    reads, _ = record(chunkbench, data, program, env=bucket.env)
    assert selections(reads, url, "") == ["1,:", "2,:"]
    assert bucket.env["AWS_SECRET_ACCESS_KEY"] not in (chunkbench.folder / "reads.jsonl").read_text()


@pytest.mark.parametrize(
    "program, workload",
    [
        ("import h5py; h5py.File('in/1.nc')['t'][:]", "window:4x-1x-1:"),
        ("import h5py; [h5py.File(f'in/{n}.nc')['t'][:, 3, 4] for n in range(3)]", "window:-1x1x1:"),
        ("import xarray; xarray.open_mfdataset('in/*.nc').t[2:9, 3].values", "window:7x1x-1:"),
    ],
)
def test_reads_of_single_files_are_reads_of_the_joined_array(chunkbench, data, program, workload):
    record(chunkbench, data, program)
    flags = ["--concat", "time", "--array", "t", "--workloads", "trace:reads.jsonl", "--reader", "native"]
    result = chunkbench.measure(data / "in", *flags, "--budget", "1s", verb="tune")
    [found] = {case["workload"] for case in result["cases"]}
    assert found.startswith(workload)
