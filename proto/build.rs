use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=quorate");
    let mut schemas =
        fs::read_dir("quorate/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    schemas.sort();
    let descriptors = protox::compile(schemas, ["."])?;
    let encoded = prost::Message::encode_to_vec(&descriptors);
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), &encoded)?;

    tonic_prost_build::configure()
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .btree_map(".")
        .bytes(".quorate.v1.Chunk.frames")
        .bytes(".quorate.v1.Chunk.pieces")
        .bytes(".quorate.v1.WriteSpoolRequest.record")
        .bytes(".quorate.v1.ReadSpoolResponse.record")
        .compile_fds(descriptors)?;
    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .btree_map(["."])
        .preserve_proto_field_names()
        .emit_fields()
        .build(&[".quorate"])?;
    Ok(())
}
