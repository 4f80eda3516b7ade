//! The shapes of tools' results, as each token has seen them.

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{
    CACHE_LIFE, Store,
    database::Param::{Int, Text},
    now,
};

impl Store {
    pub fn shape(&self, token: &str, id: &ToolId) -> Result<Option<String>> {
        let sql = "SELECT shape FROM shapes WHERE token = $1 AND server = $2 AND tool = $3";
        let params = [Text(token), Text(&id.server), Text(&id.tool)];
        Ok(self.database.query(sql, &params, |row| row.text(0).map(str::to_owned))?.pop())
    }

    pub fn save_shape(&self, token: &str, id: &ToolId, shape: &str) -> Result<()> {
        let sql = "INSERT INTO shapes (token, server, tool, shape, expires) VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (token, server, tool) DO UPDATE SET shape = excluded.shape, expires = excluded.expires";
        let params = [Text(token), Text(&id.server), Text(&id.tool), Text(shape), Int(now() + CACHE_LIFE)];
        self.database.execute(sql, &params).map(drop)
    }
}
