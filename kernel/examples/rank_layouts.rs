//! Ranks two chunk shapes for reading rows, in memory.

fn main() -> chunkbench::Result<()> {
    let mut spec = chunkbench::Spec::default();
    spec.set("shape", ["1000x500"])?
        .set("format", ["zarr3"])?
        .set("chunks", ["10x-1", "-1x50"])?
        .set("store", ["memory"])?
        .set("workloads", ["window:1x-1:8"])?;

    let report = chunkbench::run(&spec, |_event| {})?;
    println!("{report}");
    println!("best: {}", report.best().join(" or "));
    Ok(())
}
