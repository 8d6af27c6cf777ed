// Gives each test a real server and the official client. `ANNALS_BIN` names the binary.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { test } from "node:test";
import { fileURLToPath, URL } from "node:url";
import { promisify } from "node:util";

import * as kurrent from "@kurrent/kurrentdb-client";

export const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const ANNALS = process.env.ANNALS_BIN ?? here("../../target/debug/annals");
const ADMIN_PASSWORD = "admin-password";

// `body` gets the admin's client, a way to run a command as the admin, and a way to connect as someone else.
export function withServer(name, { tls, ...options }, body) {
  test(name, { timeout: 120_000, ...options }, async (context) => {
    const env = { ...process.env, ANNALS_TLS: String(Boolean(tls)), ANNALS_ADMIN_PASSWORD: ADMIN_PASSWORD, ANNALS_LOG_LEVEL: "error" };
    const server = spawn(ANNALS, ["serve", "--memory", "--listen", "127.0.0.1:0"], { env, stdio: ["ignore", "pipe", "inherit"] });
    const ready = String((await once(server.stdout, "data"))[0]);
    // Node will not send an IP address as a TLS server name.
    const address = `localhost:${/:(\d+) /.exec(ready)[1]}`;
    const url = (login, password) =>
      tls ? `kurrentdb://${login}:${password}@${address}?tlsCaFile=${/\S+cert\.pem/.exec(ready)[0]}` : `kurrentdb://${address}?tls=false`;
    const clients = [];
    const connect = (login, password) => clients[clients.push(kurrent.KurrentDBClient.connectionString(url(login, password))) - 1];
    const annals = async (words, input) => {
      const running = promisify(execFile)(ANNALS, [...words, "--url", url("admin", ADMIN_PASSWORD)]);
      running.child.stdin.end(input);
      return (await running).stdout;
    };
    context.after(async () => {
      await Promise.all(clients.map((client) => client.dispose()));
      server.kill();
    });
    await body(connect("admin", ADMIN_PASSWORD), annals, connect);
  });
}

export const event = (type, data = {}) => kurrent.jsonEvent({ type, data });

export async function collect(read) {
  const events = [];
  for await (const each of read) events.push(each);
  return events;
}
