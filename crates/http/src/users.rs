//! The routes that manage users and tokens.

use annals_access::{Permit, Scope, UserChange};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, Uri, header};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{As, Named, Problem, body, json, query};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    current: String,
    password: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// What it is for.
    name: String,
    /// The login that it acts for. The default is the caller.
    user: Option<String>,
    /// Any of `read`, `write`, `delete`, `monitor` and `manage`.
    #[schema(value_type = Vec<String>)]
    allow: Vec<Permit>,
    /// Only these streams. A final `*` stands for any ending.
    streams: Option<Vec<String>>,
    /// When it stops working.
    #[schema(format = "date-time")]
    expires: Option<String>,
}

/// List users
#[utoipa::path(get, path = "/v1/users", operation_id = "list_users",
    responses((status = 200, description = "Each has `login`, `full_name`, `roles`, `disabled` and `updated`", body = Vec<Object>)),
)]
pub async fn list(As(session): As, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&session.users()?))
}

/// Show a user
#[utoipa::path(get, path = "/v1/users/{login}", operation_id = "show_user", params(("login" = String, Path)),
    responses((status = 200, description = "The user", body = Object)),
)]
pub async fn show(As(session): As, Named(login): Named<String>, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&session.user(&login)?))
}

/// Create a user
///
/// The body has `password`, and may have `full_name`, `roles` and `disabled`.
#[utoipa::path(put, path = "/v1/users/{login}", operation_id = "create_user", params(("login" = String, Path)), request_body = Object,
    responses((status = 201, description = "The user", body = Object), (status = 409, description = "It exists already", body = Problem)),
)]
pub async fn create(
    As(session): As,
    Named(login): Named<String>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    query::none(&uri)?;
    let user = session.create_user(&login, body::object::<UserChange>(body).await?).await?;
    Ok((StatusCode::CREATED, json::response(&user)).into_response())
}

/// Change a user
///
/// The body has any of `password`, `full_name`, `roles` and `disabled`.
#[utoipa::path(patch, path = "/v1/users/{login}", operation_id = "update_user", params(("login" = String, Path)), request_body = Object,
    responses((status = 200, description = "The user", body = Object)),
)]
pub async fn update(
    As(session): As,
    Named(login): Named<String>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&session.update_user(&login, body::object::<UserChange>(body).await?).await?))
}

/// Delete a user and their tokens
#[utoipa::path(delete, path = "/v1/users/{login}", operation_id = "delete_user", params(("login" = String, Path)),
    responses((status = 204, description = "It is deleted")),
)]
pub async fn delete(As(session): As, Named(login): Named<String>, uri: Uri) -> Result<StatusCode, Problem> {
    query::none(&uri)?;
    session.delete_user(&login).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Change one's own password
#[utoipa::path(post, path = "/v1/users/{login}/password", operation_id = "change_password", params(("login" = String, Path)),
    request_body = PasswordChange, responses((status = 204, description = "It is changed")),
)]
pub async fn change_password(
    As(session): As,
    Named(login): Named<String>,
    uri: Uri,
    body: Body,
) -> Result<StatusCode, Problem> {
    query::none(&uri)?;
    let PasswordChange { current, password } = body::object(body).await?;
    session.change_password(&login, &current, password).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List tokens
#[utoipa::path(get, path = "/v1/tokens", operation_id = "list_tokens",
    responses((status = 200, description = "The caller's, or for an admin, everyone's", body = Vec<Object>)),
)]
pub async fn tokens(As(session): As, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&session.tokens()?))
}

/// Create a bearer token
#[utoipa::path(post, path = "/v1/tokens", operation_id = "create_token", request_body = NewToken,
    responses((status = 201, description = "It has its secret as `token`, this once", body = Object)),
)]
pub async fn create_token(As(session): As, uri: Uri, body: Body) -> Result<Response, Problem> {
    query::none(&uri)?;
    let NewToken { name, user, allow, streams, expires } = body::object(body).await?;
    if streams.as_ref().is_some_and(Vec::is_empty) {
        return Err(Problem::bad_request("`streams` is empty; name some, or leave it out for all streams"));
    }
    let expires = expires.map(|time| query::parse_time("expires", &time)).transpose()?;
    let scope = Scope { allow, streams: streams.unwrap_or_default() };
    let (token, secret) = session.create_token(user.as_deref(), &name, scope, expires).await?;
    let mut shown = serde_json::json!(token);
    shown["token"] = secret.into();
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], json::response(&shown)).into_response())
}

/// Revoke a token
#[utoipa::path(delete, path = "/v1/tokens/{id}", operation_id = "revoke_token", params(("id" = String, Path)),
    responses((status = 204, description = "It no longer works")),
)]
pub async fn revoke_token(
    As(session): As,
    Named(id): Named<String>,
    uri: Uri,
) -> Result<StatusCode, Problem> {
    query::none(&uri)?;
    session.revoke_token(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
