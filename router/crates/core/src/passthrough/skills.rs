//! Forwards the Skills extension. A skill's files are read with `resources/read`, like any resource.

use futures::future::join_all;
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use toolsift_protocol::{
    client::{Caller, ClientReply},
    tool::ServedSkill,
    wire::{self, Object, Payload, RpcError},
};
use toolsift_upstream::{ListingPart, UpstreamRequest};
use toolsift_util::text::excerpt;

use super::{Passthrough, Route};
use crate::{catalog::SkillRoute, servers::ListingNeed};

const GET: &str = "skills/get";
const READ_DIRECTORY: &str = "resources/directory/read";

impl Passthrough {
    /// Returns the permitted skills of all servers, as one page.
    pub async fn list_skills(&self, caller: &Caller, params: &Object) -> ClientReply {
        if params.get("cursor").is_some_and(|cursor| !cursor.is_null()) {
            return Err(wire::invalid_params("unknown cursor: every list is one page"));
        }
        let view = self.servers.settled(caller, ListingNeed::List(ListingPart::PromptsAndResources)).await;
        let with_skills = view.servers.iter().filter(|server| server.listing.skills_extension().is_some());
        join_all(with_skills.map(|server| self.servers.list_skills_again(server))).await;
        let view = self.servers.view(caller);
        let permitted = view.skill_routes().filter(|route| route.is_permitted);
        let skills: Vec<_> = permitted.map(|route| route.expose(route.skill.entry())).collect();
        Ok(Payload::from_value(json!({"skills": skills})))
    }

    /// Asks the skill's server for its present entry. A skill that no server lists is looked for on each.
    pub async fn get_skill(&self, caller: &Caller, params: Object) -> ClientReply {
        let uri = params.get("uri").and_then(Value::as_str).unwrap_or_default();
        let mut outcome = Err(unknown(uri));
        for (server, own) in self.skill_servers(caller, &params).await? {
            outcome = self.forward(caller, &server, request(GET, &params, &own)).await;
            let Ok(result) = &mut outcome else { continue };
            if result.needs_input() {
                break;
            }
            let entry: Value = result.get("skill").unwrap_or_default();
            let present = ServedSkill::try_from(entry.clone()).ok();
            let is_listed = |route: &SkillRoute| {
                present.as_ref().is_some_and(|skill| skill.definition.hash() == route.skill.definition.hash())
            };
            if self.servers.view(caller).skill_route(uri).is_some_and(|route| !is_listed(&route)) {
                self.servers.list_skills_again(&server).await;
            }
            // Only an entry that has been listed can have been accepted.
            let view = self.servers.view(caller);
            let route = view.skill_route(uri);
            let is_accepted = route.as_ref().is_some_and(|route| route.is_permitted && is_listed(route));
            let name = present.as_ref().map_or("", |skill| &skill.name);
            if (view.settings.hold_changed_tools && !is_accepted) || !view.permits_skill(&server, name) {
                return Err(unknown(uri));
            }
            if let Some(route) = route {
                result.set("skill", &route.expose(entry));
            }
            // The files of an unlisted skill are then looked for on this server first.
            caller.client.state.lock().last_server = Some(server.name.clone());
            break;
        }
        outcome
    }

    /// Lists a folder of a skill. For a server that cannot do that itself, the answer comes from the skill's entry.
    pub async fn read_directory(&self, caller: &Caller, params: Object) -> ClientReply {
        let uri = params.get("uri").and_then(Value::as_str).unwrap_or_default();
        let mut outcome = Err(unknown(uri));
        for (server, own) in self.skill_servers(caller, &params).await? {
            let view = self.servers.view(caller);
            let route = view.skill_route(uri);
            if server.listing.skills_extension().is_some_and(|settings| settings["directoryRead"] == true) {
                outcome = self.forward(caller, &server, request(READ_DIRECTORY, &params, &own)).await;
            } else if let Some(children) = route.as_ref().and_then(|route| children_in(&route.skill, &own)) {
                outcome = Ok(Payload::from_value(json!({"resources": children})));
            }
            let Ok(result) = &mut outcome else { continue };
            if let Some(mut children) = result.get::<Vec<Value>>("resources") {
                children.retain(|child| {
                    !view.withholds_skill_at(&server, child["uri"].as_str().unwrap_or_default())
                });
                if let Some(route) = route {
                    children.iter_mut().for_each(|child| route.expose_uri(child));
                }
                result.set("resources", &children);
            }
            break;
        }
        outcome
    }

    /// Returns the servers with the Skills extension that may have the URI in `params`, likeliest first.
    async fn skill_servers(&self, caller: &Caller, params: &Object) -> Result<Vec<Route>, RpcError> {
        let mut routes = self.resource_routes(caller, params.get("uri")).await?;
        routes.retain(|(server, _)| server.listing.skills_extension().is_some());
        Ok(routes)
    }
}

fn request(method: &'static str, params: &Object, uri: &str) -> UpstreamRequest {
    let mut params = params.clone();
    params.insert("uri".into(), uri.into());
    UpstreamRequest::new(method, params)
}

fn unknown(uri: &str) -> RpcError {
    wire::invalid_params(format!("Unknown skill or folder: {}", excerpt(uri, 200)))
}

/// Returns the files and folders directly in `folder`, according to the skill's entry. Returns None if there is none.
fn children_in(skill: &ServedSkill, folder: &str) -> Option<Vec<Value>> {
    let mut children = IndexMap::new();
    for file in skill.files.as_ref()? {
        let Some(path) = file.uri.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/')) else {
            continue;
        };
        let segment = path.split('/').next().unwrap_or(path);
        let mut child = json!({"uri": format!("{folder}/{segment}"), "name": percent_decode_str(segment).decode_utf8_lossy()});
        if segment == path {
            child["size"] = file.size.into();
        } else {
            child["mimeType"] = "inode/directory".into();
        }
        children.insert(segment, child);
    }
    (!children.is_empty()).then(|| children.into_values().collect())
}
