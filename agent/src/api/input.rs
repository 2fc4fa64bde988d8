//! The parameters and the body of a request. Unlike axum's own, these fail as the routes do.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::ApiError;

/// The parameters, of which one may be repeated.
pub struct Query<T>(pub T);

/// Those of a route that takes none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = request.uri.query().unwrap_or_default().as_bytes();
        serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(query))
            .map(Self)
            .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))
    }
}

/// A body of JSON, and no parameter: to ignore a `?dry_run=true` would do harm.
pub struct Payload<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Payload<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let (mut head, body) = request.into_parts();
        Query::<Nothing>::from_request_parts(&mut head, state).await?;
        match Json::from_request(Request::from_parts(head, body), state).await {
            Ok(Json(payload)) => Ok(Self(payload)),
            Err(rejection) => Err(ApiError::new(rejection.status(), rejection.body_text())),
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::routing::{get, post};
    use serde_json::json;

    use super::*;
    use crate::api::Client;
    use crate::store::EventQuery;

    #[tokio::test]
    async fn a_mistake_is_named() {
        let router = Router::new()
            .route("/read", get(async |_: Query<EventQuery>| Json(())))
            .route("/write", post(async |_: Payload<EventQuery>| Json(())));
        let (client, body) = (Client::InProcess(router), json!({ "after": 1 }));
        client.post::<()>("/write", &body).await.unwrap();

        for (answer, name) in [
            (client.get::<()>("/read", &[("after", "x")]).await, "after: "),
            (client.post("/write", &json!({ "after": -1 })).await, "after: "),
            (client.post("/write?dry_run=true", &body).await, "`dry_run`"),
        ] {
            let error = answer.unwrap_err().to_string();
            assert!(error.contains(name), "{error}");
        }
    }
}
