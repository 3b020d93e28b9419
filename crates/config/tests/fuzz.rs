//! Checks that no input makes the loader panic, or the header parsers that a configuration selects.

use std::fs;

use http::{HeaderMap, HeaderValue};
use sluis_config::{LoadedConfig, SecretsMode};
use sluis_core::{
    classify::ClassifiedResponse,
    contract::{budget::Cost, step::Step},
    http::{
        paging::Paging,
        request::Request,
        response::{HttpResponse, SendResult},
        signature::{Scheme, Verifier},
    },
    value::time::Timestamp,
};
use sluis_fuzz::fuzz_parser;

#[test]
fn config_loader_never_panics() {
    let samples = [
        include_str!("../../../config/reference.toml"),
        include_str!("../../../config/examples/shopify-to-moneybird.toml"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz_parser(100, &samples, |input| {
        fs::write(&file, input).unwrap();
        LoadedConfig::load_without_environment(file.path(), SecretsMode::Unused).is_ok()
    });
}

#[test]
fn header_parsers_never_panic() {
    let directory = tempfile::tempdir().unwrap();
    let now = Timestamp::from_micros(1 << 50);
    let endpoints = ["standard", "decimal_seconds", "epoch_seconds", "epoch_millis", "millis", "duration"].map(|time_format| {
        format!(
            "budgets.{time_format} = {{ limit = 9, per = '1m', reported = {{ reset = 'x', reset_form = '{time_format}', used_of_limit = 'x' }} }}
            endpoints.{time_format} = {{ base_url = 'http://localhost', budgets = ['ietf', '{time_format}'], retry_after = '{time_format}', \
                operations.o = {{ write.path = '/', trust_response = true }} }}\n"
        )
    });
    let file = directory.path().join("sluis.toml");
    fs::write(&file, format!("database.managed = 'x'\nbudgets.ietf = {{ limit = 9, per = '1m', reported.ietf = true }}\n{}", endpoints.concat())).unwrap();
    let config = LoadedConfig::load_without_environment(&file, SecretsMode::Unused).unwrap().engine;

    let samples = [
        "120",
        "0.5",
        "1m30.5s",
        "32/40",
        "1125899999",
        "Sun, 06 Nov 2005 08:49:37 GMT",
        "\"a\";r=5;t=30, \"b\";q=100;w=60",
        "limit=10, remaining=5, reset=3",
        "</a?page=2>; rel=\"next prev\", <http://localhost/b>; rel=last",
        "t=1125899906,v1=00ff",
        "v1,AAAA v1,BBBB",
    ];
    fuzz_parser(4, &samples, |input| {
        let Ok(value) = HeaderValue::from_bytes(input) else { return false };
        let names = [
            "retry-after",
            "x",
            "link",
            "ratelimit",
            "ratelimit-policy",
            "ratelimit-reset",
            "webhook-id",
            "webhook-timestamp",
        ];
        let headers: HeaderMap =
            names.iter().map(|name| (name.parse().unwrap(), value.clone())).collect();
        for scheme in [Scheme::Hmac, Scheme::Timestamped, Scheme::Standard, Scheme::Token] {
            let verifier =
                Verifier { scheme, header: "x".into(), secrets: vec!["c2VjcmV0".into()] };
            assert!(verifier.verify(&headers, b"{}", now).is_err());
        }
        let send_result = SendResult::Response(HttpResponse::new(429, headers, "[]".into(), None));
        let request = Request::default();
        let endpoint = &config.endpoints[0];
        _ = Paging::Link.find_next_page(
            endpoint,
            (&request, send_result.as_response().unwrap()),
            &[],
            1,
        );
        let delays = config.operations.iter().filter_map(|operation| {
            ClassifiedResponse::new(operation, Step::Write, Cost::MIN, &send_result, now).delay
        });
        delays.count() > 0
    });
}
