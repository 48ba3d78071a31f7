//! What a sandbox has to show for a program to run that is not among the system's.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::system_paths;
use crate::{find_program, real_path};

const MAX_FIRST_LINE_BYTES: u64 = 256;

/// The program, the npm packages that it lies among, and a script's interpreter with its libraries. Blocks.
pub fn program_files(program: &Path) -> Vec<PathBuf> {
    let real = real_path(program);
    let packages = real.ancestors().filter(|it| it.ends_with("node_modules")).last();
    let mut files = vec![packages.unwrap_or(&real).to_owned()];
    if let Some(interpreter) = interpreter_of(&real) {
        // The first keeps its place on `PATH`.
        files.extend(interpreter.parent().map(Into::into));
        let real = real_path(&interpreter);
        // A Python environment's packages lie beside its link to the interpreter.
        let folders = [&interpreter, &real].map(|it| it.parent().filter(|it| it.ends_with("bin")));
        for prefix in folders.into_iter().flatten().filter_map(Path::parent) {
            files.extend(["lib", "lib64", "pyvenv.cfg"].map(|it| prefix.join(it)));
        }
        files.push(real);
    }
    // Mounting one of the system's again would replace a link, such as `/bin`, with a folder.
    let system = Vec::from_iter(system_paths());
    files.retain(|file| file.exists() && !system.iter().any(|it| file.starts_with(it)));
    files
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(File::open(script).ok()?.take(MAX_FIRST_LINE_BYTES))
        .read_line(&mut line)
        .ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace().map(Path::new);
    find_program(
        words.find(|it| {
            !it.ends_with("env") && !it.as_os_str().as_encoded_bytes().starts_with(b"-")
        })?,
    )
}
