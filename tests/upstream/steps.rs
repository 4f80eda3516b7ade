//! Performs the steps that a tool call lists in its `do` argument.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{sync::oneshot, time::sleep};

use crate::server::{Era, Outbox, Server, notify};

impl Server {
    /// Performs a call's steps in a fixed order. Unless a step chooses the result, returns a *report*: JSON
    /// text with the tool's name, the arguments that arrived, the process id and what the steps found.
    pub async fn perform(&self, params: &Value, era: Era, out: &Outbox) -> Result<Value, Value> {
        let steps = &params["arguments"]["do"];
        let millis = |step: &str| Duration::from_millis(steps[step].as_u64().unwrap_or(0));
        let step = |step: &str| steps.get(step);
        let modern = era == Era::Modern;
        let mut report = json!({"tool": params["name"], "arguments": params["arguments"], "pid": std::process::id(), "modern": modern});
        if self.spec.asks_for_roots.is_some() {
            report["roots"] = self.roots.lock().unwrap().clone();
        }
        if steps.is_null() {
            return Ok(json!({"content": [{"type": "text", "text": report.to_string()}]}));
        }
        #[cfg(windows)]
        #[allow(unsafe_code)]
        if step("look_for_window").is_some() {
            // SAFETY: `GetConsoleWindow` takes no arguments, and the returned handle is only compared with
            // null.
            report["has_window"] =
                (!unsafe { windows_sys::Win32::System::Console::GetConsoleWindow() }.is_null()).into();
        }
        if let Some(words) =
            std::mem::replace(&mut *self.delayed_log.lock().unwrap(), step("say_late").cloned())
        {
            eprintln!("{words}");
            notify(out, "notifications/message", json!({"level": "error", "data": words}));
        }
        for _ in 0..steps["flood"].as_u64().unwrap_or(0) {
            notify(out, "notifications/message", json!({"level": "error", "data": "x".repeat(100_000)}));
            self.record(&json!({"method": "flooded"}));
            // Yielding lets the writer task run, which blocks this thread for as long as toolsift is not
            // reading.
            tokio::task::yield_now().await;
        }
        if step("drop_listeners").is_some() {
            self.drop_listeners();
        }
        for progress in 1..=steps["progress"].as_u64().unwrap_or(0) {
            if step("pause").is_some() {
                sleep(millis("pause")).await;
            }
            notify(
                out,
                "notifications/progress",
                json!({"progressToken": params["_meta"]["progressToken"], "progress": progress, "extra": 1}),
            );
        }
        for level in steps["log"].as_array().into_iter().flatten() {
            notify(out, "notifications/message", json!({"level": level, "data": "a log line"}));
        }
        if step("sleep").is_some() {
            sleep(millis("sleep")).await;
        }
        while steps["until"].as_str().is_some_and(|path| !std::path::Path::new(path).exists()) {
            sleep(Duration::from_millis(5)).await;
        }
        // The runtime has one thread, so this sleep keeps the server from answering anything, even a ping.
        std::thread::sleep(millis("block"));
        if let Some(words) = step("exit") {
            eprintln!("{words}");
            std::process::exit(9);
        }
        if let Some(error) = step("error") {
            return Err(error.clone());
        }
        if let Some(question) = step("ask") {
            report["answer"] = match &params["inputResponses"]["q"] {
                Value::Null if modern => {
                    return Ok(
                        json!({"resultType": "input_required", "inputRequests": {"q": question}, "requestState": "s"}),
                    );
                }
                Value::Null => self.ask(question, out).await,
                answer => json!({"result": answer, "state": params["requestState"]}),
            };
        }
        if let Some(tools) = step("set_tools") {
            *self.tools.lock().unwrap() = tools.as_array().unwrap().clone();
            self.announce("notifications/tools/list_changed", json!({}));
        }
        if let Some(uri) = step("update") {
            self.announce("notifications/resources/updated", json!({"uri": uri}));
        }
        if let Some(value) = step("remember") {
            *self.memory.lock().unwrap() = value.clone();
        }
        if step("env").is_some() {
            report["env"] = std::env::vars().collect();
            report["cwd"] = json!(std::env::current_dir().unwrap());
        }
        report["memory"] = self.memory.lock().unwrap().clone();
        report["capabilities"] = self.capabilities.lock().unwrap().clone();
        Ok(match step("bytes") {
            Some(bytes) => {
                let text = "0123456789".repeat(bytes.as_u64().unwrap() as usize / 10);
                let mut result = json!({"content": [{"type": "text", "text": text}]});
                if step("structured").is_some() {
                    result["structuredContent"] = json!({"text": text});
                }
                result
            }
            None => json!({"content": [{"type": "text", "text": report.to_string()}]}),
        })
    }

    /// Sends `question` to a legacy client as a request, and returns the client's whole response.
    pub async fn ask(&self, question: &Value, out: &Outbox) -> Value {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = json!(format!("q{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        let (reply, answer) = oneshot::channel();
        self.questions.lock().unwrap().insert(id.clone(), reply);
        let _ = out.send(
            json!({"jsonrpc": "2.0", "id": id, "method": question["method"], "params": question["params"]})
                .to_string(),
        );
        answer.await.unwrap()
    }
}
