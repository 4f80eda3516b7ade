//! What a tool call does: each step that its `do` argument names, then a report of what it saw.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{sync::oneshot, time::sleep};

use crate::server::{Out, Server, notify};

impl Server {
    pub async fn perform(&self, params: &Value, modern: bool, out: &Out) -> Result<Value, Value> {
        let script = &params["arguments"]["do"];
        let millis = |step: &str| Duration::from_millis(script[step].as_u64().unwrap_or(0));
        let step = |step: &str| script.get(step);
        let mut report = json!({"tool": params["name"], "arguments": params["arguments"], "pid": std::process::id(), "modern": modern});
        if self.spec.asks_for_roots.is_some() {
            report["roots"] = self.roots.lock().unwrap().clone();
        }
        if script.is_null() {
            return Ok(json!({"content": [{"type": "text", "text": report.to_string()}]}));
        }
        #[cfg(windows)]
        #[allow(unsafe_code)]
        if step("look_for_window").is_some() {
            // SAFETY: it takes no arguments, and the handle is not used.
            report["has_window"] =
                (!unsafe { windows_sys::Win32::System::Console::GetConsoleWindow() }.is_null()).into();
        }
        if let Some(words) =
            std::mem::replace(&mut *self.late_words.lock().unwrap(), step("say_late").cloned())
        {
            eprintln!("{words}");
            notify(out, "notifications/message", json!({"level": "error", "data": words}));
        }
        for _ in 0..script["flood"].as_u64().unwrap_or(0) {
            notify(out, "notifications/message", json!({"level": "error", "data": "x".repeat(100_000)}));
            self.record(&json!({"method": "flooded"}));
            // Writing it blocks this thread while the reader is behind.
            tokio::task::yield_now().await;
        }
        if step("drop_listeners").is_some() {
            self.drop_listeners();
        }
        for progress in 1..=script["progress"].as_u64().unwrap_or(0) {
            if step("pause").is_some() {
                sleep(millis("pause")).await;
            }
            notify(
                out,
                "notifications/progress",
                json!({"progressToken": params["_meta"]["progressToken"], "progress": progress, "extra": 1}),
            );
        }
        for level in script["log"].as_array().into_iter().flatten() {
            notify(out, "notifications/message", json!({"level": level, "data": "a log line"}));
        }
        if step("sleep").is_some() {
            sleep(millis("sleep")).await;
        }
        while script["until"].as_str().is_some_and(|path| !std::path::Path::new(path).exists()) {
            sleep(Duration::from_millis(5)).await;
        }
        // Answers nothing meanwhile, not even a ping.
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
                let structured = step("structured").map(|_| json!({"text": text}));
                let mut result = json!({"content": [{"type": "text", "text": text}]});
                result
                    .as_object_mut()
                    .unwrap()
                    .extend(structured.map(|value| ("structuredContent".to_owned(), value)));
                result
            }
            None => json!({"content": [{"type": "text", "text": report.to_string()}]}),
        })
    }

    pub async fn ask(&self, question: &Value, out: &Out) -> Value {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, (reply, answer)) =
            (json!(format!("q{}", NEXT.fetch_add(1, Ordering::Relaxed))), oneshot::channel());
        self.questions.lock().unwrap().insert(id.clone(), reply);
        let _ = out.send(
            json!({"jsonrpc": "2.0", "id": id, "method": question["method"], "params": question["params"]})
                .to_string(),
        );
        answer.await.unwrap()
    }
}
