//! `report`.

use std::fs;

use crate::{DENSE, Sandbox, assert_says};

#[test]
#[cfg_attr(windows, ignore = "no file there can have this name")]
fn the_page_has_every_part_and_names_stay_text() {
    let sandbox = Sandbox::new();
    sandbox.write("<img src=x>&.te", DENSE);
    let flags = "'<img src=x>&.te' --dim N=64 --threads 1";
    let page = || {
        sandbox.exits(0, &format!("report {flags} --out page.html"));
        fs::read_to_string(sandbox.path("page.html")).unwrap()
    };
    assert_says(&page(), &["Nothing is on record", "Roofline"]);
    sandbox.json(&format!("tune {flags} --trials 20"));
    let page = page();
    assert_says(&page, &["&lt;img src=x&gt;&amp;.te", "20 trials on record", "Y: vectorize"]);
    assert_eq!(page.matches("<svg").count(), 4);
    for stray in ["<img", "<script", "http:", "https:", "NaN"] {
        assert!(!page.contains(stray), "{stray}");
    }
}
