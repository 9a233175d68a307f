// Requests to the coordinator. The login stays in this tab, and is never a cookie.

const LOGIN = "quorate-login";

export class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {string} username Empty when the secret is a token. @param {string} secret */
export function signIn(username, secret) {
  const basic = btoa(String.fromCharCode(...new TextEncoder().encode(`${username}:${secret}`)));
  sessionStorage.setItem(LOGIN, username ? `Basic ${basic}` : `Bearer ${secret.trim()}`);
}

export function signOut() {
  sessionStorage.removeItem(LOGIN);
}

/** Posts if there is a body. @param {string} path @param {{body?: object, signal?: AbortSignal}} [options] */
export async function request(path, { body, signal } = {}) {
  const headers = new Headers({ "content-type": "application/json" });
  const login = sessionStorage.getItem(LOGIN);
  if (login) headers.set("authorization", login);
  const post = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const reply = await fetch(`api/page/${path}`, { headers, signal, ...post });
  if (reply.ok) return reply;
  throw new Refusal(
    reply.status,
    await reply.json().then(
      (refusal) => refusal.reason,
      () => reply.statusText,
    ),
  );
}

/** @param {string} path @param {object} [body] */
export async function ask(path, body) {
  return (await request(path, { body })).json();
}

/** @param {string} id @param {string} verb */
export const runPath = (id, verb) => `runs/${encodeURIComponent(id)}/${verb}`;

/** @param {string} id @param {AbortSignal} signal @returns {AsyncGenerator<Update>} */
export async function* updates(id, signal) {
  const { body } = await request(runPath(id, "watch"), { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}
