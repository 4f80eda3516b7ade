#!/usr/bin/env node
// Runs the binary from the package for this platform, which npm installs as an optional dependency.
import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";
import process from "node:process";

const NEEDS_GLIBC = "The published Linux packages need glibc. With musl, as on Alpine, build toolsift with cargo install.";

/**
 * @param {string} message
 * @returns {never}
 */
function fail(message) {
  process.stderr.write(`error: ${message}\n`);
  process.exit(1);
}

/** @returns {string} */
function findBinary() {
  const name = `@toolsift/${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/toolsift${process.platform === "win32" ? ".exe" : ""}`);
  } catch {
    const missing = `the package ${name} is missing. Either there is none, or optional packages were left out.`;
    fail(process.platform === "linux" ? `${missing}\n${NEEDS_GLIBC}` : missing);
  }
}

const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit", windowsHide: !process.stderr.isTTY });
process.on("SIGTERM", () => child.kill("SIGTERM"));
process.on("SIGHUP", () => child.kill("SIGTERM"));
// A terminal sends this to the child too, and a second one would cut its draining short.
process.on("SIGINT", () => process.stderr.isTTY || child.kill("SIGINT"));
child.on("error", (error) => {
  // The binary exists, so the missing file is its loader. Some installers and lock files ignore a package's libc.
  const lacksLoader = process.platform === "linux" && "code" in error && error.code === "ENOENT";
  fail(lacksLoader ? `${error.message}\n${NEEDS_GLIBC}` : error.message);
});
child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
