await call("shop__balance", {});
await call("shop__note", {text: "first"});
throw new Error("out of stock");
