//! Masks a server's own credentials in its errors and notifications. A successful result is never changed.

use serde_json::Value;
use toolsift_protocol::wire::{self, Object, Payload};
use toolsift_secrets::{Secrets, mask_strings};

use super::request::{RequestError, RequestEvent};

pub fn event(secrets: &Secrets, event: &mut RequestEvent) {
    match event {
        _ if secrets.is_empty() => {}
        RequestEvent::Notification { params, .. } => notification(secrets, params),
        RequestEvent::Done(done) => outcome(secrets, done),
        RequestEvent::Question(_) => {}
    }
}

pub fn outcome(secrets: &Secrets, outcome: &mut Result<Payload, RequestError>) {
    match outcome {
        Ok(result) if result.is_error() => error_result(secrets, result),
        Err(RequestError::Rpc(error)) => {
            error.message = secrets.mask(&error.message).into();
            // The data of a URL elicitation error is a link for the user, which masking could break.
            if let Some(data) = error.data.as_mut().filter(|_| error.code != wire::URL_ELICITATION_REQUIRED) {
                mask_strings(data, &|text| secrets.mask(text));
            }
        }
        _ => {}
    }
}

pub fn notification(secrets: &Secrets, params: &mut Object) {
    params.values_mut().for_each(|value| mask_strings(value, &|text| secrets.mask_distinctive(text)));
}

fn error_result(secrets: &Secrets, result: &mut Payload) {
    for key in ["content", "structuredContent"] {
        let Some(original) = result.get::<Value>(key) else { continue };
        let mut masked = original.clone();
        mask_strings(&mut masked, &|text| secrets.mask_distinctive(text));
        if masked != original {
            result.set(key, &masked);
        }
    }
}
