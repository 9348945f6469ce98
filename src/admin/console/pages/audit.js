// The audit log: who changed what, when and why.

import { h } from '../core/dom.js';
import { watch } from '../core/live.js';
import { go, linkWith, onlyDomain } from '../core/view.js';
import { changeList } from '../parts/changes.js';
import { card, filterBox, heading, loaded, select } from '../parts/page.js';
import { pager } from '../parts/table.js';

const PAGE_SIZE = 50;
const KINDS = [
  ['', 'Every kind'], ['assignment', 'Plans'], ['credits', 'Credits'], ['boost', 'Boosts'], ['block', 'Blocks'],
  ['exemption', 'Exemptions'], ['override', 'Overrides'], ['buckets', 'Resets'], ['penalty', 'Penalties'], ['pin', 'Pins'], ['rules', 'Rules'],
];
/** The filters that links from other pages set, and that have no box here. */
const LINKED_FILTERS = ['domain', 'descriptor', 'rule', 'since', 'until'];

export function auditPage(view) {
  const { client, by, kind, after } = view;
  const linked = LINKED_FILTERS.filter(name => view[name]).map(name => [name, view[name]]);
  const filters = { client, by, kind, ...Object.fromEntries(linked) };
  const found = watch('audit', { domain: onlyDomain(), ...filters, after, limit: PAGE_SIZE }, { seconds: 3 });
  const actions = [
    filterBox('client', 'Client'),
    filterBox('by', 'Token’s name'),
    select(KINDS, {
      name: 'kind', 'aria-label': 'Kind of change', value: kind ?? '',
      onchange: ({ target }) => go(linkWith({ kind: target.value, after: null })),
    }),
  ];
  const chips = linked.map(([name, value]) =>
    h('a.chip', { key: name, href: linkWith({ [name]: null, after: null }), 'aria-label': `Remove the filter ${name}: ${value}` },
      `${name}: ${value} ×`));
  const ifEmpty = Object.values(filters).some(Boolean) ? 'No change matches the filters.' : 'Nothing has been changed.';
  return [
    heading({ title: 'Audit log', below: 'Who changed what, when and why. The newest come first.' }),
    card({ id: 'audit', title: 'Changes', note: found.answer?.scope === 'node' && 'As far as this node knows', actions },
      chips.length > 0 && h('div.chips', chips),
      loaded(found, ({ entries, next }) => [changeList(entries, { isDetailed: true, ifEmpty }), pager(next)])),
  ];
}
