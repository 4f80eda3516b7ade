//! Adds a client's own tools to a catalog. They belong to a server without a name, which is not among the
//! catalog's servers. No rule of the config applies to them, because toolsift never runs them.

use std::{collections::HashSet, sync::Arc};

use toolsift_protocol::client::OwnTools;

use super::{Catalog, Server, Tool, ToolKind};

/// The position of the own tools' server, which comes after every real server.
const POSITION: usize = usize::MAX;

impl Tool {
    /// Returns true if the client runs this tool itself.
    pub fn is_own(&self) -> bool {
        self.server.position == POSITION
    }
}

impl Catalog {
    /// Returns this view with the tools of `own`. An own tool replaces a server's tool of the same name, so a
    /// server cannot take over a client's function.
    pub(super) fn view_with(&self, own: &Arc<OwnTools>) -> Arc<Self> {
        let build = || {
            let names: HashSet<_> = own.listing.tools.iter().map(|tool| &tool.name).collect();
            Arc::new(self.join(self.all_tools().filter(|tool| !names.contains(&tool.name)), own))
        };
        self.with_own_tools.get(own, |_| true, build)
    }

    /// Returns this catalog's tools at their present positions, followed by the tools of `own`.
    pub(crate) fn followed_by(&self, own: &Arc<OwnTools>) -> Self {
        self.join(self.tools.iter(), own)
    }

    /// Returns the list of own tools in this view, if it has any.
    pub fn own_tools(&self) -> Option<Arc<OwnTools>> {
        self.own_tools.upgrade()
    }

    /// Returns a number that tells apart the views that differ only in their own tools.
    pub(crate) fn own_tools_id(&self) -> Option<u64> {
        self.own_tools().map(|own| own.id)
    }

    fn join<'a>(&self, tools: impl Iterator<Item = &'a Arc<Tool>>, own: &Arc<OwnTools>) -> Self {
        let mut joint = Self {
            servers: self.servers.clone(),
            withheld: self.withheld.clone(),
            skills: self.skills.clone(),
            served_skills: self.served_skills.clone(),
            own_tools: Arc::downgrade(own),
            ..self.empty_view(&self.scope)
        };
        let server = Server::stand_in("", POSITION, own.listing.clone());
        for tool in tools {
            joint.add(tool.clone());
        }
        for definition in own.listing.tools.iter() {
            let tool = Tool::new(definition.name.clone(), ToolKind::Tool, server.clone(), definition.clone());
            joint.add(Arc::new(tool));
        }
        joint
    }
}
