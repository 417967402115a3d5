// Each answer costs the operator a read of the cluster, so the page keeps it for a minute, or until Refresh.

const keptFor = 60_000;
const answers = new Map(), pending = new Map();
let refreshedAt = 0;

export class NeedsToken extends Error {}

export const path = (route, parameters = {}) => {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return "v1/" + route + (query && "?" + query);
};

export const outdateAll = () => (refreshedAt = Date.now());

async function get(path) {
  const at = Date.now(), token = sessionStorage.getItem("token");
  let response;
  try {
    response = await fetch(path, { headers: token ? { Authorization: "Bearer " + token } : {} });
  } catch {
    throw new Error("the operator does not answer");
  }
  if (response.status === 401) throw new NeedsToken(token ? "That token is wrong." : "This operator needs its token.");
  // A proxy's own error is a page, or empty.
  const plain = response.headers.get("Content-Type")?.startsWith("text/plain");
  if (!response.ok) throw new Error((plain && (await response.text()).trim()) || `the answer was ${response.status} ${response.statusText}`.trim());
  try {
    return { at, value: await response.json() };
  } catch {
    throw new Error("the answer was cut short, or is not netreap's");
  }
}

// shared lets all who want an answer meanwhile, as at each key of a search, wait for one request.
function shared(path) {
  if (!(pending.get(path)?.at >= refreshedAt)) {
    const request = { at: Date.now(), answer: get(path).finally(() => pending.get(path) === request && pending.delete(path)) };
    pending.set(path, request);
  }
  return pending.get(path).answer;
}

const isFresh = (answer) => answer && answer.at >= refreshedAt && Date.now() - answer.at < keptFor;

// read gives the answers at the paths, by the same names. If one fails, it gives the error with the earlier answers, if it has them all.
export async function read(paths) {
  const wanted = Object.entries(paths).filter(([, path]) => path);
  let error;
  try {
    const fresh = await Promise.all(wanted.map(([, path]) => (isFresh(answers.get(path)) ? answers.get(path) : shared(path))));
    wanted.forEach(([, path], i) => answers.set(path, fresh[i]));
  } catch (failure) {
    error = failure;
  }
  if (error instanceof NeedsToken) answers.clear();
  if (!wanted.every(([, path]) => answers.has(path))) return { error };
  return {
    error,
    at: Math.min(...wanted.map(([, path]) => answers.get(path).at)),
    data: Object.fromEntries(wanted.map(([name, path]) => [name, answers.get(path).value])),
  };
}

// ask is for one verdict or policy. It is never kept, and its failure is shown in its place.
export const ask = (path) => get(path).then(({ value }) => value, (error) => ({ failure: error.message }));
