await call("shop__balance", {});
return (await call("shop__note", {text: "second"})).arguments.text;
