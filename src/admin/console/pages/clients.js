// The way to any client's page, and the lists of the clients that have something set. The node pages and filters them.

import { descriptorOfText, hasMask } from '../core/descriptor.js';
import { h } from '../core/dom.js';
import { counted, ending, exact, rounded } from '../core/format.js';
import { describeAssignment, describeBoost, describeOverride } from '../core/limits.js';
import { watch } from '../core/live.js';
import { domainNamed, shownDomains, watchStatus } from '../core/session.js';
import { go, linkTo, onlyDomain } from '../core/view.js';
import { openUnblockForm } from '../forms/block.js';
import { openEndExemptionForm } from '../forms/exemption.js';
import { clientLink } from '../parts/links.js';
import { action, badge, card, filterBox, footer, heading, loaded, select, tabs, titled } from '../parts/page.js';
import { penaltyTable } from '../parts/penalty-table.js';
import { pager, table } from '../parts/table.js';

const PAGE_SIZE = 50;

const text = (title, cell) => ({ title, kind: 'text', cell });
const END = text('End', row => ending(row.expires_at));
const REASON = text('Reason', row => row.reason);
/** A masked client has no page on which to lift its block. */
const UNBLOCK = {
  kind: 'buttons',
  cell: row => hasMask(row.descriptor)
    && action('Unblock', () => openUnblockForm(row), { 'aria-label': `Unblock ${row.descriptor}` }),
};
const END_EXEMPTION = {
  kind: 'buttons',
  cell: row => hasMask(row.descriptor)
    && action('End', () => openEndExemptionForm(row), { 'aria-label': `End the exemption of ${row.descriptor}` }),
};

/** Each list, by its name in the view, in the status and in the answer of its route. */
const LISTS = [
  {
    name: 'clients', route: 'clients', title: 'Plans',
    none: 'Every client is on the default plan, or on one that Envoy names.',
    columns: [text('Plan', row => [describeAssignment(row), row.unknown_plan && badge('not in the rules', 'warn')])],
  },
  {
    name: 'boosts', route: 'boosts', title: 'Boosts', none: 'Nobody has a boost.',
    columns: [text('Amounts', describeBoost), END, REASON],
  },
  {
    name: 'blocks', route: 'blocks', title: 'Blocks', none: 'Nobody is blocked.', effect: 'block',
    columns: [END, REASON, UNBLOCK],
  },
  {
    name: 'exemptions', route: 'exemptions', title: 'Exemptions', none: 'Nobody is exempt.', effect: 'exempt',
    columns: [END, REASON, END_EXEMPTION],
  },
  {
    name: 'overrides', route: 'limits', title: 'Overrides', none: 'Nobody has an override.',
    columns: [text('Limits', describeOverride), END],
  },
  { name: 'penalties', title: 'Penalties' },
];

const CLIENT = { title: 'Client', cell: row => titled(clientLink(row), shownDomains().length > 1 && row.domain) };

export function clientsPage(view) {
  const status = watchStatus().answer;
  const list = LISTS.find(({ name }) => name === view.list) ?? LISTS[0];
  const links = LISTS.map(({ name, title }) => ({
    title: [title, !onlyDomain() && status[name] && h('span.count', rounded(status[name].count))],
    href: linkTo('clients', { list: name }),
    isCurrent: name === list.name,
  }));
  const imported = list.effect && importedLists(list.effect);
  const none = imported ? 'Only the imported lists below apply.' : list.none;
  return [
    heading({ title: 'Clients' }),
    lookUpCard(view),
    h('section.card', { id: 'list', 'aria-label': list.title },
      h('header',
        tabs('Lists', links),
        h('div.actions', filterBox('contains', list.route ? 'Filter by name' : 'Whole name'))),
      list.route ? valueTable({ ...list, none }, view) : penaltyList(view)),
    imported,
  ];
}

function lookUpCard({ open }) {
  const onsubmit = event => {
    event.preventDefault();
    const { domain, descriptor: box } = event.target.elements;
    const descriptor = descriptorOfText(domainNamed(domain.value), box.value.trim());
    if (descriptor) return go(linkTo('client', { domain: domain.value, descriptor }));
    box.setCustomValidity('This domain has no client_key, so write the descriptor as key=value.');
    box.reportValidity();
  };
  const oninput = ({ currentTarget }) => currentTarget.elements.descriptor.setCustomValidity('');
  return card({ id: 'look-up', title: 'Open a client', note: 'Or any descriptor, to see and change what applies' },
    h('form.look-up', { onsubmit, oninput },
      h('label', 'Domain', select(shownDomains().map(({ name }) => [name, name]), { name: 'domain', required: true })),
      h('label', 'Client or descriptor', h('input.code', {
        name: 'descriptor', value: open ?? '', placeholder: 'acme, or key=value,key=value', required: true,
        autofocus: Boolean(open), autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false',
      })),
      h('button', 'Open')));
}

function valueTable({ name, route, columns, none }, { contains, after }) {
  return loaded(watch(route, { domain: onlyDomain(), contains, after, limit: PAGE_SIZE }, { seconds: 3 }), answer => [
    table({
      rows: answer[name], keyOf: row => [row.domain, row.descriptor ?? row.client], columns: [CLIENT, ...columns],
      ifEmpty: contains ? 'No name matches the filter.' : none,
    }),
    pager(answer.next),
  ]);
}

/** The lists of ranges that have this effect, if there are any. */
function importedLists(effect) {
  const { answer } = watch('lists', { domain: onlyDomain() }, { seconds: 3 });
  const rows = answer?.lists.filter(row => row.effect === effect) ?? [];
  const columns = [
    { title: 'List', cell: row => titled(row.list, shownDomains().length > 1 && row.domain) },
    text('Addresses', row => `${counted(row.count, 'range')} of ${row.key}`), END, REASON,
  ];
  return rows.length > 0 && card({ id: 'imported', title: 'Imported lists' },
    table({ rows, keyOf: row => [row.domain, row.list], columns }));
}

function penaltyList({ contains }) {
  const found = watch('penalties', { domain: onlyDomain(), client: contains, limit: PAGE_SIZE }, { seconds: 3 });
  return loaded(found, ({ penalties, total }) => [
    penaltyTable(penalties, contains ? 'No penalty has exactly this value.' : 'Nobody has a penalty.'),
    total > penalties.length && footer(`${exact(total - penalties.length)} more are not shown.`),
  ]);
}
