// Defines the globals that a script can use, such as call() and setTimeout(). This file evaluates to a
// function, which returns the entry points that engine.rs calls.

/**
 * @typedef {{value?: unknown, error?: string}} Outcome
 * @typedef {{settle: (outcome: Outcome) => void, isTimer: boolean}} Waiter
 * @typedef {{returned: string | null} | {failed: {message: string, stack: string}}} End
 */
(/** @type {(seed: number, began: number, now: number) => object} */ (seed, began, now) => {
  const { parse, stringify, rawJSON } = /** @type {JSON & {rawJSON: (text: string) => unknown}} */ (JSON);
  /** @type {Map<number, Waiter>} */
  const waiting = new Map();
  /** @type {Map<Promise<unknown>, unknown>} */
  const unhandled = new Map();
  /** @type {string[]} */
  const asks = [];
  /** @type {End | null} */
  let end = null;
  let count = 0;

  /** @type {(text: unknown) => string} */
  const clean = (text) => String(text).toWellFormed();

  /** @type {(kind: string, name: unknown, args: unknown, settle: Waiter["settle"]) => number} */
  function ask(kind, name, args, settle) {
    asks.push(stringify({ id: ++count, kind, name: clean(name), arguments: args ?? {} }, sendable(args)));
    waiting.set(count, { settle, isTimer: kind === "timer" });
    return count;
  }

  /** @type {(kind: string, name: unknown, args?: unknown) => Promise<unknown>} */
  function request(kind, name, args) {
    // The error is created now, so that its stack points to the script's line that made the request.
    const failure = new Error();
    return new Promise((resolve, reject) => {
      if (typeof name !== "string" || typeof args === "function") {
        throw new TypeError(kind === "call" ? 'write call("server__tool", {…})' : 'write result("id")');
      }
      ask(kind, name, args, ({ value, error }) =>
        error === undefined ? resolve(value) : reject(Object.assign(failure, { message: error })),
      );
    });
  }

  /** @type {(thrown: any) => End} */
  function failed(thrown) {
    const isError = thrown instanceof Error;
    const message = isError ? (thrown.name === "Error" ? thrown.message : thrown) : `it threw ${stringify(thrown)}`;
    return { failed: { message: clean(message), stack: isError ? clean(thrown.stack) : "" } };
  }

  /** @type {(key: string, value: unknown) => unknown} */
  const plain = (key, value) => {
    if (value instanceof Promise) throw new TypeError("the returned value holds a promise; await it first");
    if (value instanceof Error) return value.message;
    return value instanceof Map ? Object.fromEntries(value) : value instanceof Set ? [...value] : value;
  };

  // Describes an argument that JSON would drop or turn into {} or null, so that a tool would act on the wrong value.
  /** @type {(value: unknown) => string | undefined} */
  function unsendable(value) {
    if (value instanceof Promise) return "a promise; await it first";
    if (value instanceof Date && Number.isNaN(value.getTime())) return "an invalid Date";
    if (value instanceof RegExp) return "a RegExp; send a string";
    if (typeof value === "function" || typeof value === "symbol") return `a ${typeof value}`;
    if (value === undefined || (typeof value === "number" && !Number.isFinite(value))) return String(value);
    return undefined;
  }

  /** @type {(args: unknown) => (this: Record<string, unknown>, key: string, value: unknown) => unknown} */
  const sendable = (args) =>
    function (key, value) {
      // A top-level parameter that is undefined is left out, as is usual in JavaScript.
      if (this === args && value === undefined && this[key] === undefined) return undefined;
      const fault = unsendable(this[key]);
      if (fault) throw new TypeError(`the argument "${key}" is ${fault}`);
      return plain(key, value);
    };

  // Parses an integer that is too large for a number, such as an id, as a BigInt so that it keeps its digits.
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const exact = (key, value, { source = "" } = {}) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  Object.defineProperty(BigInt.prototype, "toJSON", {
    value() {
      return rawJSON(String(this));
    },
  });

  // toolsift supplies the time and the random seed, so that a script that is sent again makes the same calls.
  const SystemDate = Date;
  let hasReadClock = false;
  let hasDrawn = false;
  const readClock = () => ((hasReadClock = true), now);
  SystemDate.now = readClock;
  Math.random = () => {
    readClock();
    hasDrawn = true;
    // Marsaglia's xorshift generator runs twice, because a double needs 53 random bits.
    const next = () => ((seed ^= seed << 13), (seed ^= seed >>> 17), (seed ^= seed << 5)) >>> 0;
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  };

  const ignore = () => {};
  Object.assign(globalThis, {
    call: (/** @type {unknown} */ name, /** @type {unknown} */ args) => request("call", name, args),
    result: (/** @type {unknown} */ id) => request("result", id),
    setTimeout: (/** @type {Function} */ then, millis = 0, /** @type {unknown[]} */ ...args) =>
      ask("timer", Math.max(Math.round(millis) || 0, 0), null, () => then(...args)),
    clearTimeout: (/** @type {number} */ id) => void (waiting.get(id)?.isTimer && waiting.delete(id)),
    console: { log: ignore, info: ignore, warn: ignore, error: ignore, debug: ignore },
    performance: { now: () => readClock() - began },
    Date: new Proxy(SystemDate, {
      apply: () => String(new SystemDate(readClock())),
      construct: (target, args, derived) => Reflect.construct(target, args.length > 0 ? args : [readClock()], derived),
    }),
  });

  return {
    /** @param {() => Promise<unknown>} script */
    async start(script) {
      try {
        const value = await script();
        const text = typeof value === "string" ? value : stringify(value, plain);
        end ??= { returned: text === undefined ? null : clean(text) };
      } catch (thrown) {
        end = failed(thrown);
      }
    },
    /** @type {(line: string, hasLongNumbers: boolean) => void} */
    settle(line, hasLongNumbers) {
      const settled = parse(line, hasLongNumbers ? exact : undefined);
      const waiter = waiting.get(settled.id);
      waiting.delete(settled.id);
      now = settled.now;
      waiter?.settle(settled.outcome);
    },
    /** @type {(promise: Promise<unknown>, reason: unknown, isHandled: boolean) => void} */
    rejected: (promise, reason, isHandled) => void (isHandled ? unhandled.delete(promise) : unhandled.set(promise, reason)),
    /** Reports the script's new requests and state. A script that has returned still waits for calls that it did not await, and fails if one does. */
    turn() {
      const timers = [...waiting.values()].filter((waiter) => waiter.isTimer).length;
      const hasCalls = waiting.size > timers;
      const isOver = end ? "failed" in end || !hasCalls : waiting.size === 0;
      if (isOver && !(end && "failed" in end) && unhandled.size > 0) end = failed([...unhandled.values()][0]);
      if (isOver) end ??= failed(new Error("it awaits a promise that nothing will settle"));
      const state = `"has_read_clock":${hasReadClock},"has_drawn":${hasDrawn},"timers":${timers}`;
      hasReadClock = false;
      return `{"asks":[${asks.splice(0)}],${state},"end":${stringify(isOver ? end : null)}}`;
    },
  };
});
