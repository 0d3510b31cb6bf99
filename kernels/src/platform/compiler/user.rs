//! Compiles source that came over the network. Errors quote what was read, so it may read nothing
//! of the host's but a few of CUDA's headers.

use regex::Regex;

use super::{Cubin, nvrtc};
use crate::platform::installs::Toolchain;

const HEADERS: [&str; 8] = [
    "cooperative_groups.h",
    "cuda_bf16.h",
    "cuda_fp16.h",
    "cuda_fp8.h",
    "cuda_runtime.h",
    "mma.h",
    "cuda/std/cstdint",
    "cuda/atomic",
];

/// Gives an image for one architecture, and the symbol of the kernel that C++ calls `kernel`.
pub(crate) fn compile_user_kernel(
    toolchain: &Toolchain,
    architecture: &str,
    source: &str,
    kernel: &str,
) -> Result<(Cubin, String), String> {
    // Editors write this mark, and NVRTC refuses it.
    let source = source.trim_start_matches('\u{feff}');
    check_directives(source)?;
    check_name(kernel)?;
    let architecture = format!("-arch={architecture}");
    let options = ["-std=c++17", "-default-device", &architecture];
    let (image, symbol) = nvrtc::compile(toolchain, source, &options, Some(kernel))?;
    let symbol = symbol.ok_or_else(|| format!("the source has no __global__ function {kernel}"))?;
    Ok((Cubin(image), symbol))
}

/// The name is compiled too.
fn check_name(kernel: &str) -> Result<(), String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_:<>,- ".contains(c);
    if kernel.trim().is_empty() || !kernel.chars().all(plain) {
        return Err(format!(
            "kernel={kernel:?} is not a name such as saxpy or sum<float>"
        ));
    }
    Ok(())
}

/// Refuses every directive that names a file, however it is spelt, but for our headers. It does
/// not follow comments and strings, and so refuses such a directive in them too.
pub(crate) fn check_directives(source: &str) -> Result<(), String> {
    const GAP: &str = r"(?:\s|/\*[^*]*\*+(?:[^/*][^*]*\*+)*/)*";
    let regex = |pattern: &str| Regex::new(pattern).map_err(|error| error.to_string());
    let names = HEADERS.map(regex::escape).join("|");
    let splice = regex(r"(?:\\|\?\?/)[ \t\f\v]*(?:\r\n|\n|\r)")?;
    let allowed = regex(&format!(
        r#"#[ \t]*include[ \t]*(?:<(?:{names})>|"(?:{names})")"#
    ))?;
    let refused = regex(&format!(
        r#"(?:#|%:|\?\?=){GAP}(?:(?:include|include_next|import|embed|line)\b|[0-9]+{GAP}").{{0,80}}"#
    ))?;
    let spliced = splice.replace_all(source, "");
    match refused.find(&allowed.replace_all(&spliced, " ")) {
        None => Ok(()),
        Some(found) => Err(format!(
            "take {:?} out of the source, even from a comment: it may name no file but {}",
            found.as_str().chars().take(80).collect::<String>(),
            HEADERS.join(", ")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{contract::Site, platform::installs::find_toolchain};

    #[test]
    fn no_spelling_of_a_directive_names_a_file_of_the_hosts() {
        for source in [
            "#include \"/notes.txt\"",
            "#include <../../notes.txt>",
            "#define F \"/notes.txt\"\n#include F",
            "#inc\\\nlude </notes.txt>",
            "#inc\\ \r\nlude </notes.txt>",
            "/**/ # /* a\n**b */ include</notes.txt>",
            "%:include_next </notes.txt>",
            "??=import </notes.txt>",
            "// #/*\n#include </notes.txt>\n*/ include <mma.h>",
            "#include <mma.h>\r#embed </notes.txt>",
            "#line 1 \"/notes.txt\"",
            "# 1 \"/notes.txt\"",
        ] {
            let reason = check_directives(source).unwrap_err();
            assert!(reason.contains("cuda_fp16.h"), "{source:?}: {reason}");
        }
        assert!(check_name("k\n#include </notes.txt>").is_err());
    }

    #[test]
    fn cudas_headers_and_other_directives_pass() {
        let source = "\u{feff}#include <cuda_fp16.h>\r\n # include \"mma.h\"\n// step #2 includes\n\
                      #define S(lines) #lines\n#pragma unroll";
        assert_eq!(check_directives(source), Ok(()));
    }

    /// `.ci/nvshmem-wheels` runs this for each supported release.
    #[test]
    #[ignore = "needs CUDA's wheels"]
    fn a_kernel_is_found_by_its_cpp_name_and_errors_come_back_as_written() {
        let toolchain = find_toolchain(&Site::default(), u32::MAX).unwrap();
        let compile = |source: &str, kernel| {
            compile_user_kernel(&toolchain, "sm_90", source, kernel).map(|(_, symbol)| symbol)
        };
        let source = HEADERS.map(|name| format!("#include <{name}>\n")).concat()
            + "template <class T> __global__ void k(T *) {}";
        assert_eq!(compile(&source, "k<float>").unwrap(), "_Z1kIfEvPT_");
        let source = "\u{feff}extern \"C\" __global__ void k() {}\r\n";
        assert_eq!(compile(source, "k").unwrap(), "k");
        assert!(
            compile(source, "other")
                .unwrap_err()
                .contains("\"other\" is undefined")
        );
        let log = compile("__global__ void k() {\n  x = 1;\n}", "k").unwrap_err();
        assert!(
            log.contains("kernels.cu(2): error: identifier \"x\" is undefined\n"),
            "{log}"
        );
    }
}
