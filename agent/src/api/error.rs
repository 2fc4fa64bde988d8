//! How a request fails.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use crate::runtime::ObserverError;

/// The body of every response that is not a success.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    pub error: String,
}

#[derive(Debug)]
pub struct ApiError(StatusCode, Problem);

impl ApiError {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self(status, Problem { error: error.to_string() })
    }
}

impl From<ObserverError> for ApiError {
    fn from(error: ObserverError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
