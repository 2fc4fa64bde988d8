//! The parameters of a request.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::error::ApiError;

/// Unlike axum's own it takes a repeated parameter, and fails as the routes do.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        serde_html_form::from_str(request.uri.query().unwrap_or_default())
            .map(Self)
            .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))
    }
}
