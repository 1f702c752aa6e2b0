//! A store as a cache over HTTP.

mod intake;
mod view;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use base64::Engine;
use bstr::ByteSlice;

use self::intake::Intake;
use self::view::View;
use super::object::Object;
use super::trouble::Trouble;
use crate::model::Cancel;
use crate::store::Store;

/// Requests beyond this many wait their turn.
const WORKERS: usize = 16;

struct Server {
    store: Store,
    view: View,
    /// With the hash of the token.
    uploads: Option<(blake3::Hash, Intake)>,
    cancel: Cancel,
    warn: Box<dyn Fn(String) + Send + Sync>,
}

/// Answers on `listener` until `cancel` is set. Uploads are taken only if there is a `token` to ask for.
pub fn serve(
    store: Store,
    listener: std::net::TcpListener,
    token: Option<&str>,
    cancel: &Cancel,
    warn: Box<dyn Fn(String) + Send + Sync>,
) -> Result<()> {
    let uploads = token.map(|token| anyhow::Ok((blake3::hash(token.as_bytes()), Intake::new(&store)?))).transpose()?;
    let server = Arc::new(Server { store, view: View::default(), uploads, cancel: cancel.clone(), warn });
    let runtime = tokio::runtime::Builder::new_multi_thread().max_blocking_threads(WORKERS).enable_all().build()?;
    listener.set_nonblocking(true)?;
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|socket| drop(socket.set_nodelay(true)));
        let interrupted = async {
            while !cancel.is_set() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            result = axum::serve(listener, axum::Router::new().fallback(answer).with_state(server)) => {
                result.context("cannot accept connections")
            }
            () = interrupted => Ok(()),
        }
    })
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Response {
    let Some(object) = request.uri().path().strip_prefix('/').and_then(Object::parse) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let (head, body) = request.into_parts();
    let mut upload = None;
    if ![Method::GET, Method::HEAD].contains(&head.method) {
        let limit = object.stored_limit() as usize;
        if let Some(refusal) = server.refusal(&head.method, &head.headers) {
            // A client that is still sending would see a broken connection, and not the reason.
            let mut unread = futures::StreamExt::take(body.into_data_stream(), 4096);
            while let Some(Ok(_)) = futures::StreamExt::next(&mut unread).await {}
            return refusal;
        }
        let Ok(bytes) = axum::body::to_bytes(body, limit).await else {
            return StatusCode::PAYLOAD_TOO_LARGE.into_response();
        };
        upload = Some(bytes);
    }
    let work = move || {
        server.work(object, head.method == Method::HEAD, upload.as_deref()).unwrap_or_else(|error| {
            (server.warn)(format!("{} {object}: {error:#}", head.method));
            if Trouble::is_about_content(&error) {
                (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")).into_response()
            } else {
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        })
    };
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl Server {
    fn refusal(&self, method: &Method, headers: &HeaderMap) -> Option<Response> {
        match &self.uploads {
            // Hashes are compared in constant time.
            Some((token, _)) if method == Method::PUT => (offered_token(headers).map(|offered| blake3::hash(&offered))
                != Some(*token))
            .then(|| (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")]).into_response()),
            _ => Some((StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET, HEAD")]).into_response()),
        }
    }

    fn work(&self, object: Object, only_ask: bool, upload: Option<&[u8]>) -> Result<Response> {
        let intake = self.uploads.as_ref().map(|(_, intake)| intake);
        let body = match (intake, upload) {
            (Some(intake), Some(bytes)) => {
                intake.take(&self.store, object, bytes, &self.cancel)?;
                return Ok(StatusCode::NO_CONTENT.into_response());
            }
            (Some(intake), None) if matches!(object, Object::Latest(_)) => intake.hint(object, &self.cancel)?,
            _ if only_ask => self.view.has(&self.store, object)?.then(Vec::new),
            _ => self.view.get(&self.store, object)?,
        };
        Ok(body.ok_or(StatusCode::NOT_FOUND).into_response())
    }
}

/// A bearer token, or the password of basic authentication.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.as_bytes().split_once_str(" ")?;
    match &scheme.to_ascii_lowercase()[..] {
        b"bearer" => Some(value.to_vec()),
        b"basic" => Some(base64::engine::general_purpose::STANDARD.decode(value).ok()?.split_once_str(":")?.1.to_vec()),
        _ => None,
    }
}
