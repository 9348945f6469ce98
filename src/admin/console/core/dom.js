// Describing a page as a tree, and bringing the document in line with it.
//
// A page is described anew on each refresh, and `render` changes only what differs. So focus, a selection and what
// has been typed all survive. Text only ever goes in as text: the page's policy forbids parsing it as HTML.

const SVG_TAGS = new Set(['svg', 'path']);
const TEXT = '#text';

/** How long after the pointer last moved it still counts as being aimed at something. */
const AIMING_MS = 5000;
let pointerMovedAt = -Infinity;
addEventListener('pointermove', () => (pointerMovedAt = performance.now()));

/** The description that each element was last given. */
const described = new WeakMap();

/** Control characters, line separators and the marks that reverse text, as in `telemetry/text.rs`. */
const UNPRINTABLE = /(?![\n\t])[\p{Cc}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;
const escaped = text => text.replace(UNPRINTABLE, found => `\\u${found.charCodeAt(0).toString(16).padStart(4, '0')}`);

class Description {
  constructor(selector, props, children) {
    Object.assign(this, { selector, props, children });
  }
}

/**
 * Describes an element, as in `h('a.quiet', { href }, 'text')`. The props may be left out. They are attributes, but for:
 * - `key`, which tells an element from its siblings when they come, go or move;
 * - `onclick` and the like, `value`, and `style`, which is an object;
 * - `steady`, which keeps a list's rows where they are while the pointer is aimed at a link or a button of one.
 * A child is a description, text or a list of them. `false`, `null` and `undefined` are left out.
 */
export function h(selector, ...rest) {
  const hasProps = rest[0]?.constructor === Object;
  return new Description(selector, hasProps ? rest.shift() : {}, rest);
}

export const byId = id => document.getElementById(id);

/** Makes `children` the content of `parent`. */
export function render(parent, children, { steady = false } = {}) {
  const wanted = byIdentity(children);
  const present = new Map([...parent.childNodes].map(node => [described.get(node)?.identity, node]));

  // A refresh must not move another client's button under a click.
  if (steady && performance.now() - pointerMovedAt < AIMING_MS && parent.querySelector('a:hover, button:hover')) {
    for (const [identity, node] of present) if (wanted.has(identity)) update(node, identity, wanted.get(identity));
    return;
  }
  for (const [identity, node] of present) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, description] of wanted) {
    const node = present.get(identity) ?? create(description.selector);
    update(node, identity, description);
    // Moving an element would take the focus from it, so the others move around the one that has it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** An element's identity is its selector, its key, and its number among the siblings that share both. */
function byIdentity(children) {
  const counts = new Map();
  const descriptions = new Map();
  for (const child of [children].flat(Infinity)) {
    if (child === false || child === null || child === undefined || child === '') continue;
    const description = child instanceof Description ? child : new Description(TEXT, {}, escaped(String(child)));
    const name = `${description.selector} ${description.props.key ?? ''}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    descriptions.set(`${counts.get(name)} ${name}`, description);
  }
  return descriptions;
}

function create(selector) {
  if (selector === TEXT) return document.createTextNode('');
  const [tag] = selector.split('.');
  return SVG_TAGS.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
}

function update(node, identity, { selector, props, children }) {
  const before = described.get(node)?.attributes ?? {};
  const { key, steady, value, ...attributes } = props;
  if (selector === TEXT) {
    if (node.data !== children) node.data = children;
  } else {
    attributes.class = [...selector.split('.').slice(1), props.class].filter(Boolean).join(' ') || null;
    for (const name of Object.keys({ ...before, ...attributes })) {
      if (attributes[name] !== before[name]) set(node, name, attributes[name]);
    }
    render(node, children, { steady });
    // A select can take its value only once it has its options.
    if (value !== described.get(node)?.value && node !== document.activeElement) node.value = value ?? '';
  }
  described.set(node, { identity, attributes, value });
}

function set(element, name, value) {
  if (name.startsWith('on')) element[name] = value ?? null;
  else if (name === 'style') Object.assign(element.style, value);
  else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? '' : value);
}
