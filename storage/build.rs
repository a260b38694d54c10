//! Compiles the HDF5 file driver against the headers of the libhdf5 that is linked.

fn main() {
    const DRIVER: &str = "src/format/hdf5/driver.c";
    println!("cargo::rerun-if-changed={DRIVER}");
    let include = std::env::var("DEP_HDF5_INCLUDE").expect("hdf5-metno-sys names its headers");
    cc::Build::new()
        .file(DRIVER)
        .include(include)
        .compile("chunkbench_driver");
}
