//! MCP tasks on both protocols. A call with the step `task` becomes a task, and is refused if the client does
//! not allow one.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use serde_json::{Value, json};

use crate::server::{Era, Outbox, Server, error};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// The params of each task's call, with any `inputResponses` that came later, by task id.
pub type Tasks = Mutex<HashMap<String, Value>>;

impl Server {
    pub fn create_task(&self, params: &Value, era: Era) -> Result<Value, Value> {
        let capabilities = &params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
        if era == Era::Modern && capabilities["extensions"][EXTENSION].is_null() {
            let data = json!({"requiredCapabilities": {"extensions": {EXTENSION: {}}}});
            return Err(json!({"code": -32021, "message": "It needs tasks", "data": data}));
        } else if era == Era::Legacy && params["task"].is_null() {
            return Err(error(-32601, "It needs a task"));
        }
        let mut tasks = self.tasks.lock().unwrap();
        let id = format!("upstream-task-{}", tasks.len());
        tasks.insert(id.clone(), params.clone());
        self.record(&json!({"method": "created"}));
        Ok(match era {
            Era::Modern => json!({"resultType": "task", "taskId": id, "status": "working"}),
            Era::Legacy => json!({"task": {"taskId": id, "status": "working"}}),
        })
    }

    /// Answers a `tasks/*` request. The task's steps run only while `tasks/result` or `tasks/get` is
    /// answered.
    pub async fn answer_task_request(
        &self,
        method: &str,
        params: &Value,
        out: &Outbox,
    ) -> Result<Value, Value> {
        let id = params["taskId"].as_str().unwrap();
        let call = self.tasks.lock().unwrap().get(id).cloned().ok_or(error(-32602, "No such task"))?;
        Ok(match method {
            "tasks/result" => {
                let mut result = self.perform(&call, Era::Legacy, out).await?;
                result["_meta"] = json!({"io.modelcontextprotocol/related-task": {"taskId": id}});
                result
            }
            "tasks/get" => {
                match tokio::time::timeout(Duration::from_millis(20), self.perform(&call, Era::Modern, out))
                    .await
                {
                    Err(_) => json!({"status": "working", "pollIntervalMs": 20}),
                    Ok(Err(error)) => json!({"status": "failed", "error": error}),
                    Ok(Ok(asked)) if asked["inputRequests"].is_object() => {
                        json!({"status": "input_required", "inputRequests": asked["inputRequests"]})
                    }
                    Ok(Ok(result)) => json!({"status": "completed", "result": result}),
                }
            }
            _ => {
                self.tasks.lock().unwrap().get_mut(id).unwrap()["inputResponses"] =
                    params["inputResponses"].clone();
                json!({})
            }
        })
    }
}
