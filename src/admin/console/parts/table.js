// Tables. On a narrow screen a wide row becomes a block, in which each cell carries its column's title.

import { h } from '../core/dom.js';
import { currentView, linkWith } from '../core/view.js';
import { empty, footer } from './page.js';

/** A column is `{ title, cell, kind }`, where `cell` describes a row's cell and `kind` is its class. */
export function table({ columns, rows, keyOf, ifEmpty }) {
  if (rows.length === 0) return empty(ifEmpty);
  const shown = columns.filter(Boolean);
  const cellOf = (row, { title, cell, kind }) => h('td', { class: kind, 'data-title': title }, cell(row));
  return h('table', { class: (shown.length > 2 || shown.some(({ kind }) => kind === 'half')) && 'stacks' },
    h('thead', h('tr', shown.map(({ title, kind }) => h(title ? 'th' : 'td', { class: kind }, title)))),
    h('tbody', { steady: true }, rows.map(row =>
      h('tr', { key: JSON.stringify(keyOf(row)) }, shown.map(column => cellOf(row, column))))));
}

/** Links to the first page and the next, of a list whose place is in the view's `after`. */
export function pager(next) {
  const { after } = currentView();
  return (after || next) && footer(
    after && h('a', { key: 'first', href: linkWith({ after: null }) }, 'First page'),
    next && h('a', { key: 'next', rel: 'next', href: linkWith({ after: next }) }, 'Next page'));
}
