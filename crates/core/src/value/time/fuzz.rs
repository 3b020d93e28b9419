//! Checks that no input makes the parsers of this module panic.

use sluis_fuzz::fuzz_parser;

use super::Zone;

#[test]
fn date_parsers_never_panic() {
    let zone: Zone = "Europe/Amsterdam".parse().unwrap();
    fuzz_parser(
        1,
        &["2026-10-25T02:30:00+01:00", "2026-03-29T01:59", "9999-12", "2026-11"],
        |input| {
            let text = String::from_utf8_lossy(input);
            zone.parse_timestamp(&text).map(|timestamp| zone.format_local_time(timestamp)).is_ok()
                | zone.parse_month(&text).is_ok()
        },
    );
}
