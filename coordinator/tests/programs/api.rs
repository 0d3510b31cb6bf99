//! The public Rust API beside that of a release. `.ci/releases` has rustdoc describe both, in the
//! folders `FLEETMARK_DOC` and `FLEETMARK_RELEASED_DOC`.

use std::{
    collections::{HashMap, HashSet},
    env,
    path::Path,
};

use public_api::{Builder, PublicItem, tokens::Token};

/// Its structs and enums follow the wire, which may gain fields and values.
const GENERATED: &str = "fleetmark_proto::v1::";

fn items(variable: &str, library: &str) -> Vec<PublicItem> {
    let folder = env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let api = Builder::from_rustdoc_json(Path::new(&folder).join(format!("{library}.json")));
    let api = api.omit_blanket_impls(true).build().unwrap();
    api.into_items().collect()
}

/// A hidden type comes with the path that the source gives it, of which only its name counts.
fn text(item: &PublicItem) -> String {
    let mut text = item.to_string();
    while let Some(start) = text.find("crate::") {
        let name = text[start..].find(char::is_uppercase).unwrap();
        text.replace_range(start..start + name, "");
    }
    text
}

/// Whether users' code that builds, matches or implements `parent` would have to name `item`.
fn must_be_named(item: &PublicItem, parent: &str) -> bool {
    let is_field_or_variant = !item.tokens().any(|it| matches!(it, Token::Kind(_)));
    let is_open = parent.contains("#[non_exhaustive]") || parent.contains(GENERATED);
    parent.contains("pub trait ") || is_field_or_variant && !is_open
}

/// The released items that are gone or changed, and the new ones that break users all the same.
fn breaks(released: &[PublicItem], today: &[PublicItem]) -> Vec<String> {
    let [before, now] =
        [released, today].map(|items| HashSet::<_>::from_iter(items.iter().map(text)));
    let by_id: HashMap<_, _> = today.iter().map(|it| (it.id(), text(it))).collect();
    let widens = |item: &&PublicItem| {
        let parent = item.parent_id().and_then(|id| by_id.get(&id));
        !before.contains(&text(item))
            && parent.is_some_and(|it| before.contains(it) && must_be_named(item, it))
    };
    let gone = released.iter().filter(|it| !now.contains(&text(it)));
    let added = today.iter().filter(widens).map(|it| format!("+ {it}"));
    gone.map(|it| format!("- {it}")).chain(added).collect()
}

#[test]
#[ignore = "run .ci/releases"]
fn the_released_rust_api_is_whole() {
    for library in ["fleetmark_proto", "fleetmark_kernels"] {
        let released = items("FLEETMARK_RELEASED_DOC", library);
        assert!(released.len() > 100, "rustdoc has left out {library}");
        let breaks = breaks(&released, &items("FLEETMARK_DOC", library));
        assert!(
            breaks.is_empty(),
            "{library} breaks:\n{}",
            breaks.join("\n")
        );
    }
}
