// The fields of one limit of an override. They edit a draft, which has the keys that a limit has in a rule.
// The keys come from the schema of rule files.

import { h } from '../core/dom.js';
import { capitalised, words } from '../core/format.js';
import { button } from '../parts/page.js';
import { checkbox, choice, field } from './fields.js';

const schema = await (await fetch(new URL('../rules.schema.json', import.meta.url))).json();
const INHERITED = 'as the rule';

/** The keys that stand above "More", in this order. Any other key of the schema needs no mention here. */
const MAIN = {
  requests_per_unit: { label: draft => capitalised(draft.counts || 'requests'), required: true },
  unit_multiplier: { label: 'Per', placeholder: '1' },
  unit: { required: true },
  max_in_flight: { label: 'Requests in flight', required: true },
  holder_key: { label: 'Key of the holder', placeholder: 'none: the ticket releases' },
  hold_timeout: { placeholder: '60s' },
  algorithm: { required: true },
  burst: { placeholder: 'the amount' },
};
const WORDING = {
  ...MAIN,
  ...Object.fromEntries(['cost', 'reserve', 'message', 'penalty.for'].map(key => [key, { placeholder: INHERITED }])),
  counts: { label: 'What it counts', placeholder: 'requests' },
  replaces: { placeholder: 'name, name' },
  warn_at: { placeholder: '0.8, or 0.5, 0.8' },
  time_zone: { placeholder: 'UTC', needs: 'calendar' },
};
const INPUT_TYPES = { integer: 'number', number: 'number', boolean: 'checkbox' };

/** The fields for a key. A mapping has one for each of its own keys, of which the others wait for the required one. */
function fieldsOf([key, { properties, required, description, type, enum: all, 'x-algorithms': algorithms }]) {
  if (properties) {
    const first = `${key}.${required[0]}`;
    const inner = Object.entries(properties).flatMap(([name, value]) => fieldsOf([`${key}.${name}`, value]));
    return inner.map(field => ({ ...field, algorithms, needs: field.key !== first && first }))
      .toSorted((one, other) => Boolean(one.needs) - Boolean(other.needs));
  }
  const label = capitalised(words(key.replace('.', ' ')));
  const choices = all?.filter(word => word === word.toLowerCase());
  return [{ key, label, description, algorithms, choices, type: INPUT_TYPES[type], ...WORDING[key] }];
}

// The form has a switch of its own for `unlimited`.
const KEYS = Object.entries(schema.definitions.limit.properties)
  .filter(([key, value]) => key !== 'unlimited' && !value['x-only-for-rules']).flatMap(fieldsOf);
const MAIN_KEYS = Object.keys(MAIN).map(name => KEYS.find(({ key }) => key === name));
const MORE_KEYS = KEYS.filter(({ key }) => !MAIN[key]);

const applying = (keys, draft) =>
  keys.filter(({ algorithms, needs }) => (!algorithms || algorithms.includes(draft.algorithm)) && (!needs || draft[needs]));

/** A draft is flat, so that each field has one key. A rule may spell its words in capitals. */
export function draftOf(limit) {
  const valueOf = key => key.split('.').reduce((value, name) => value?.[name], limit);
  return {
    ...Object.fromEntries(KEYS.map(({ key }) => [key, valueOf(key)])),
    algorithm: limit.algorithm.toLowerCase(), unit: limit.unit?.toLowerCase() ?? 'second',
    replaces: limit.replaces?.map(({ name }) => name).join(', '),
  };
}

function sharesOf(text) {
  const shares = String(text).split(',').map(Number);
  return shares.length === 1 ? shares[0] : shares;
}

export function limitOf(draft) {
  const limit = {};
  for (const { key, type } of applying(KEYS, draft)) {
    if ((draft[key] ?? '') === '') continue;
    const value = type === 'number' ? Number(draft[key]) : draft[key];
    const [outer, inner] = key.split('.');
    if (inner) limit[outer] = { ...limit[outer], [inner]: value };
    else if (key === 'replaces') limit.replaces = value.split(',').map(name => ({ name: name.trim() }));
    else if (key === 'warn_at') limit.warn_at = sharesOf(value);
    else limit[key] = value;
  }
  return limit;
}

/** A field's name is its path in the request, by which the API names a mistake. */
export function limitEditor(draft, index, { redraw, onRemove }) {
  const control = ({ key, label, type, choices, required, placeholder, description }) => {
    const name = `rate_limits[${index}].${key}`;
    const title = typeof label === 'function' ? label(draft) : label;
    const oninput = ({ target }) => {
      draft[key] = type === 'checkbox' ? target.checked : target.value.trim();
      redraw();
    };
    const props = { name, oninput, required, title: description, value: draft[key] ?? '' };
    if (type === 'checkbox') return checkbox(title, { name, oninput, title: description, checked: draft[key] });
    if (choices) {
      const all = [...(required ? [] : [['', INHERITED]]), ...choices.map(word => [word, words(word)])];
      return choice(title, all, props, { width: 'third' });
    }
    const ofNumber = type === 'number' && { type, min: 0, step: 'any' };
    const autofocus = index === 0 && ['requests_per_unit', 'max_in_flight'].includes(key);
    return field(title, { ...props, ...ofNumber, placeholder, autofocus }, { width: 'third' });
  };
  return h('fieldset.limit.whole', { key: draft.id },
    h('legend', draft.name || `Limit ${index + 1}`),
    h('div.fields', applying(MAIN_KEYS, draft).map(control)),
    h('details', h('summary', 'More'), h('div.fields', applying(MORE_KEYS, draft).map(control))),
    onRemove && button('Remove', onRemove, { class: 'remove', 'aria-label': `Remove limit ${index + 1}` }));
}
