// Requests to the service, with the token that this tab was given.

const KEY = "schedmetrics-token";

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export class NeedsToken extends Error {}

export async function ask(name, query = {}) {
  // A header holds bytes, and the service compares UTF-8.
  const bearer = String.fromCharCode(...new TextEncoder().encode(token.get() ?? ""));
  const answer = await fetch(`status/${name}.json?${new URLSearchParams(query)}`, {
    headers: bearer ? { Authorization: `Bearer ${bearer}` } : {},
    signal: AbortSignal.timeout(15_000),
  });
  if (answer.status === 401) throw new NeedsToken("the token is no longer accepted");
  const body = await answer.json();
  if (!answer.ok) throw new Error(body.error);
  return body;
}
