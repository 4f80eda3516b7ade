//! Narrows the catalog to a view: the part that one client's profile and access token permit.

use std::sync::Arc;

use toolsift_protocol::client::Client;

use super::{Catalog, Tool, rules};

/// The restrictions on one client. Clients with the same restrictions share one view of the catalog.
#[derive(Clone, PartialEq, Eq, Hash, Default)]
pub struct ViewScope {
    pub profile: Option<String>,
    /// True if the client's access token permits only read-only tools.
    pub read_only: bool,
    /// True if the client's access token was removed, or bound to another profile, after the client
    /// connected. Such a client gets an empty view.
    revoked: bool,
}

impl Catalog {
    /// Returns the part of this catalog that the client's profile and access token permit under the current
    /// config, with the client's own tools.
    pub fn view(self: &Arc<Self>, client: &Client) -> Arc<Self> {
        let token = client.token.as_ref().map(|name| self.settings.http.tokens.get(name));
        let bound = token.flatten().and_then(|token| token.profile.as_ref());
        let scope = ViewScope {
            profile: client.profile.as_ref().or(bound).cloned(),
            read_only: token.flatten().is_some_and(|token| token.read_only),
            revoked: matches!(token, Some(None))
                || bound.zip(client.profile.as_ref()).is_some_and(|(bound, asked)| bound != asked),
        };
        let view = if scope == ViewScope::default() {
            self.clone()
        } else {
            self.views.lock().entry(scope).or_insert_with_key(|scope| Arc::new(self.narrow(scope))).clone()
        };
        match client.own_tools.get() {
            Some(own) => view.view_with(own),
            None => view,
        }
    }

    /// Returns a view of this catalog that has no servers and no tools yet.
    pub(super) fn empty_view(&self, scope: &ViewScope) -> Self {
        Self {
            generation: self.generation,
            settings: self.settings.clone(),
            top_level_rules: self.top_level_rules.clone(),
            secrets: self.secrets.clone(),
            scope: scope.clone(),
            is_of_skills: self.is_of_skills,
            ..Self::default()
        }
    }

    /// Builds the view for `scope`. The view starts from the tools that the top-level rules permit, so a
    /// profile can remove tools but never add any.
    fn narrow(&self, scope: &ViewScope) -> Self {
        let mut view = self.empty_view(scope);
        if scope.revoked || (scope.profile.is_some() && view.profile().is_none()) {
            return view;
        }
        let mut profile = view.profile().cloned().unwrap_or_default();
        profile.read_only |= scope.read_only;
        view.servers = self.servers.clone();
        view.servers.retain(|server| rules::includes_server(&profile, server));
        view.withheld = self.withheld.clone();
        view.skills = self.skills.as_ref().map(|skills| Arc::new(skills.narrow(scope)));
        view.served_skills = self.served_skills.clone();
        for tool in self.all_tools() {
            let mut narrowed = Tool::clone(tool);
            match narrowed.apply_rules(&profile, &tool.spellings()) {
                Some(reason) => view.withhold(tool, reason),
                None => view.add(Arc::new(narrowed)),
            }
        }
        view
    }

    /// Returns the profile that this view was narrowed by, if any.
    pub fn profile(&self) -> Option<&toolsift_config::Profile> {
        self.settings.profiles.get(self.scope.profile.as_ref()?)
    }
}
