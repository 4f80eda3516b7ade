//! Lists a server's skills. The Skills extension exists only in the modern era, but a legacy client's model can read
//! skills too, because their files are plain resources.

use std::sync::{Arc, Weak};

use serde_json::json;
use toolsift_protocol::{tool::Listing, wire::Era};

use super::fetch::{self, LIST_SKILLS};
use crate::{
    Unavailable, Upstream,
    link::{LinkOptions, ServerLink, handshake::EraPreference},
};

/// Replaces the skills in `listing`. If `link` is a legacy one and the server declares the extension, a modern link is
/// opened just for this list, and the server's tools stay on `link`.
pub async fn refresh(listing: &mut Listing, upstream: &Arc<Upstream>, link: &Arc<ServerLink>) {
    let time_limit = upstream.settings.start_timeout.0;
    let may_speak_modern = upstream.settings.era.or(upstream.pool.lock().only_era) != Some(Era::Legacy);
    if link.era == Era::Modern || listing.skills_extension().is_none() || !may_speak_modern {
        return fetch::refresh_skills(listing, link, time_limit).await;
    }
    match open_modern(upstream, link).await {
        Ok(modern) => {
            fetch::refresh_skills(listing, &modern, time_limit).await;
            modern.close().await;
        }
        Err(_) => {
            let fault = "its skills were not listed, because a second connection on protocol 2026-07-28 failed; \
                         set its \"era\" to \"modern\"";
            listing.faults.insert(LIST_SKILLS.into(), fault.into());
        }
    }
}

async fn open_modern(upstream: &Arc<Upstream>, legacy: &ServerLink) -> Result<Arc<ServerLink>, Unavailable> {
    let options = LinkOptions {
        preference: EraPreference { era: Era::Modern, forced: false },
        capabilities: json!({}),
        sole_client: Weak::new(),
        roots: legacy.roots.clone(),
        listener: Box::new(|_, _| {}),
        time_limit: upstream.settings.start_timeout,
        on_blocked: upstream.on_blocked(),
    };
    ServerLink::open(&upstream.config, options, upstream.tasks.stop.cancelled()).await.map(Arc::new)
}
