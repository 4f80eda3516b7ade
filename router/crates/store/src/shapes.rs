//! The shape (field names and types) of each tool's results, stored separately for each access token.

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{CACHE_TTL_MS, Store, now};
use crate::database::Param::{Int, Text};

impl Store {
    /// Returns the stored shape of the results that the tool `id` has returned to the access token `token`.
    pub fn shape(&self, token: &str, id: &ToolId) -> Result<Option<String>> {
        let sql = "SELECT shape FROM shapes WHERE token = $1 AND server = $2 AND tool = $3";
        Ok(self.database.strings(sql, &[Text(token), Text(&id.server), Text(&id.tool)])?.pop())
    }

    pub fn save_shape(&self, token: &str, id: &ToolId, shape: &str) -> Result<()> {
        let sql = "INSERT INTO shapes (token, server, tool, shape, expires) VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (token, server, tool) DO UPDATE SET shape = excluded.shape, expires = excluded.expires";
        let params = [Text(token), Text(&id.server), Text(&id.tool), Text(shape), Int(now() + CACHE_TTL_MS)];
        self.database.execute(sql, &params).map(drop)
    }
}
