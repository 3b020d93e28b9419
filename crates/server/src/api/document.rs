//! The handler for `/openapi.json`, and the parts of that document that all routes share.

use axum::Json;
use sluis_core::review::roles::Role;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{
        Content, Info, OpenApi, Paths, Ref, ResponseBuilder,
        path::Operation,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};

use super::build_router;
use crate::error::ErrorBody;

const SECURITY_SCHEME_NAME: &str = "token";
const ERROR_RESPONSES: [(&str, &str); 3] = [
    ("4XX", "The request is rejected"),
    ("500", "An internal error, which a retry does not resolve"),
    ("503", "The database is unavailable; it is safe to try again"),
];

/// Get this document
#[utoipa::path(get, path = "/openapi.json", tag = "system",
    responses((status = 200, description = "The OpenAPI document", body = Object)))]
pub async fn get_openapi_document() -> Json<OpenApi> {
    Json(build_openapi_document())
}

pub fn build_openapi_document() -> OpenApi {
    let mut document = build_router().into_openapi();
    document.info = Info::new("sluis", env!("CARGO_PKG_VERSION"));

    let components = document.components.get_or_insert_default();
    components.schemas.insert(ErrorBody::name().into(), ErrorBody::schema());
    components.add_security_scheme(
        SECURITY_SCHEME_NAME,
        SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)),
    );

    for operation in iter_operations(&mut document.paths) {
        for (status, description) in ERROR_RESPONSES {
            let content = Content::new(Some(Ref::from_schema_name(ErrorBody::name())));
            let response = ResponseBuilder::new()
                .description(description)
                .content("application/json", content);
            operation.responses.responses.entry(status.into()).or_insert(response.into());
        }
    }
    document
}

/// Adds the security requirement to each operation in `paths`, and `roles` to its description.
pub fn add_required_roles(paths: &mut Paths, roles: &[Role]) {
    let names: Vec<&str> = roles.iter().map(Into::into).collect();
    let requirement = match names.is_empty() {
        true => "Any role".into(),
        false => format!("Roles: {}", names.join(", ")),
    };
    for operation in iter_operations(paths) {
        operation.security = Some(vec![SecurityRequirement::new(SECURITY_SCHEME_NAME, [""; 0])]);
        operation.description = Some(match &operation.description {
            Some(description) => format!("{description}\n\n{requirement}"),
            None => requirement.clone(),
        });
    }
}

fn iter_operations(paths: &mut Paths) -> impl Iterator<Item = &mut Operation> {
    paths.paths.values_mut().flat_map(|item| item.get.iter_mut().chain(&mut item.post))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn document_matches_snapshot() {
        let mut document = build_openapi_document();
        document.info.version = "VERSION".into();
        insta::assert_snapshot!("openapi", document.to_pretty_json().unwrap());
    }

    #[test]
    fn each_operation_has_unique_id_and_one_tag() {
        let mut ids = BTreeSet::new();
        for operation in iter_operations(&mut build_openapi_document().paths) {
            let id = operation.operation_id.clone().unwrap();
            assert_eq!(operation.tags.as_ref().map(Vec::len), Some(1), "{id}");
            assert!(ids.insert(id.clone()), "{id}");
        }
    }

    #[test]
    fn each_referenced_schema_is_defined() {
        let document = build_openapi_document();
        let schemas = &document.components.as_ref().unwrap().schemas;
        for suffix in document.to_json().unwrap().split("#/components/schemas/").skip(1) {
            let (name, _) = suffix.split_once('"').unwrap();
            assert!(schemas.contains_key(name), "{name}");
        }
    }
}
