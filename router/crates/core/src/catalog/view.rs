//! The part of the catalog that one client may use.

use std::sync::Arc;

use toolsift_protocol::client::Client;

use super::{Catalog, Tool, Withheld};

#[derive(Clone, PartialEq, Eq, Hash, Default)]
pub struct Scope {
    pub profile: Option<String>,
    pub read_only: bool,
    /// The client's token has been removed, or bound to another profile, since it connected.
    revoked: bool,
}

impl Catalog {
    /// This catalog, narrowed by the client's profile and token as they stand now.
    pub fn view(self: &Arc<Self>, client: &Client) -> Arc<Self> {
        let token = client.token.as_ref().map(|name| self.settings.http.tokens.get(name));
        let bound = token.flatten().and_then(|token| token.profile.as_ref());
        let scope = Scope {
            profile: client.profile.as_ref().or(bound).cloned(),
            read_only: token.flatten().is_some_and(|token| token.read_only),
            revoked: matches!(token, Some(None))
                || bound.zip(client.profile.as_ref()).is_some_and(|(bound, asked)| bound != asked),
        };
        if scope == Scope::default() {
            return self.clone();
        }
        self.views.lock().entry(scope).or_insert_with_key(|scope| Arc::new(self.narrow(scope))).clone()
    }

    /// It starts from what the top-level rules permit, so a profile can only take away.
    fn narrow(&self, scope: &Scope) -> Self {
        let mut view = Self {
            generation: self.generation,
            settings: self.settings.clone(),
            secrets: self.secrets.clone(),
            scope: scope.clone(),
            ..Self::default()
        };
        let profile = match &scope.profile {
            _ if scope.revoked => return view,
            Some(name) if !self.settings.profiles.contains_key(name) => return view,
            _ => view.profile().cloned().unwrap_or_default(),
        };
        let has_server =
            |name: &String| profile.servers.as_ref().is_none_or(|servers| servers.contains(name));
        view.servers = self.servers.iter().filter(|server| has_server(&server.name)).cloned().collect();
        view.withheld = self.withheld.clone();
        for tool in self.all_tools() {
            let spellings = tool.spellings();
            let allowed = profile.allow.as_ref().is_none_or(|allow| allow.matches(&spellings));
            if !has_server(&tool.server.name) || !allowed || profile.deny.matches(&spellings) {
                view.withhold(tool, Withheld::Denied);
            } else if (scope.read_only || profile.read_only) && !tool.is_read_only() {
                view.withhold(tool, Withheld::ReadOnly);
            } else {
                let pinned = profile.pin.as_ref().map_or(tool.pinned, |pin| pin.matches(&spellings));
                let confirm = tool.confirm
                    || profile.confirm.matches(&spellings)
                    || (profile.confirm_writes && !tool.is_read_only());
                view.add(Arc::new(Tool { pinned, confirm, ..Tool::clone(tool) }));
            }
        }
        view
    }

    pub fn profile(&self) -> Option<&toolsift_config::Profile> {
        self.settings.profiles.get(self.scope.profile.as_ref()?)
    }
}
