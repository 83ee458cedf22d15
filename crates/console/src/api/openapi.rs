//! The parts of the OpenAPI document that belong to no single route.

use utoipa::OpenApi as _;
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use virtgpud_control::ApiError;

/// The document without its routes.
pub fn base() -> OpenApi {
    #[derive(utoipa::OpenApi)]
    #[openapi(
        info(
            title = "virtgpud control API",
            version = "1",
            description = "Served on the Unix socket named by --control. Times are in seconds.",
        ),
        components(schemas(ApiError))
    )]
    struct Base;

    Base::openapi()
}

/// Makes an [`ApiError`] the default response of every operation in `document`.
pub fn with_error_responses(mut document: OpenApi) -> OpenApi {
    const NAME: &str = "error";
    let response = ResponseBuilder::new()
        .description(
            "A refusal: 4xx for the request or the state of the guest, 5xx for the backend.",
        )
        .content("application/json", Content::new(Some(Ref::from_schema_name("ApiError"))))
        .build();
    document.components.get_or_insert_default().responses.insert(NAME.into(), response.into());

    for path in document.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.put, &mut path.post, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            let responses = &mut operation.responses.responses;
            responses.insert("default".into(), Ref::from_response_name(NAME).into());
        }
    }
    document
}
