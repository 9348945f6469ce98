// A descriptor as the API writes it: `key=value,key=value`, where a backslash escapes `,`, `=` and itself.

const ENTRY = /((?:\\.|[^\\=,])*)=((?:\\.|[^\\,])*)/gs;
const RAW_BYTE = /(?<!\\)(\\\\)*\\x[0-9a-f]{2}/;
const DIGEST = /(^|=)sha256:[0-9a-f]{16}(,|$)/;
const MASK = /=[a-z_-]{0,5}…[0-9a-f]{12}(,|$)/;
/** The end of a descriptor of usage or of a penalty that is cut: a digest of the whole. */
const BOUNDED = /…[0-9a-f]{16}$/;

const escaped = text => text.replace(/[\\,=]/g, '\\$&');
const unescaped = text => text.replace(/\\([\\,=])/g, '$1');

export const descriptorOfClient = (domain, client) =>
  domain?.client_key ? `${escaped(domain.client_key)}=${client.replace(/[\\,]/g, '\\$&')}` : null;

/** What someone typed. A bare name is a client of the domain. */
export const descriptorOfText = (domain, text) => (text.includes('=') ? text : descriptorOfClient(domain, text));

/** The value of the domain's `client_key`, unless there is none or it is not text. */
export function clientOf(domain, descriptor) {
  const entry = [...descriptor.matchAll(ENTRY)].find(([, key]) => unescaped(key) === domain?.client_key);
  return entry?.[2] && !RAW_BYTE.test(entry[2]) ? unescaped(entry[2]) : null;
}

export const lastValueOf = descriptor => unescaped([...descriptor.matchAll(ENTRY)].at(-1)?.[2] ?? '');

export const hasMask = descriptor => MASK.test(descriptor);

/** Whether a block on this row's descriptor would meet its client. A block takes a mask, but no digest. */
export const isBlockable = ({ descriptor, is_cut }) => !is_cut && !DIGEST.test(descriptor) && !BOUNDED.test(descriptor);

/** Whether the row has the descriptor itself. A cut or hidden one names a client who does not exist. */
export const isWhole = row => isBlockable(row) && !hasMask(row.descriptor);
