//! A build tool that generates the JavaScript bindings for the viewer's WASM file. It does what
//! `wasm-bindgen --target web` does, at the version that the lock file gives the viewer.

use std::error::Error;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [wasm, folder] = &arguments[..] else {
        return Err("usage: chunkbench-bindgen WASM FOLDER".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen
        .input_path(wasm)
        .out_name("viewer")
        .web(true)?
        .typescript(true)
        .omit_default_module_path(true);
    Ok(bindgen
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(folder)?)
}
