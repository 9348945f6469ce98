// The search in the bar. It suggests clients as you type, and opens whatever is typed, suggested or not.

import { descriptorOfText, isWhole } from '../core/descriptor.js';
import { byId, h } from '../core/dom.js';
import { redraw, watch } from '../core/live.js';
import { shownDomains } from '../core/session.js';
import { go, linkTo, onlyDomain } from '../core/view.js';

const MAX_SUGGESTIONS = 8;
const TYPING_PAUSE_MS = 120;

/** The text that is searched for, its matches, and the place of the one that the arrow keys have chosen. */
let sought = '';
let matches = [];
let chosen = -1;
let typing;

export function searchBox() {
  const found = sought && watch('search', { contains: sought, domain: onlyDomain(), limit: MAX_SUGGESTIONS }, { seconds: 5 });
  // The last matches stay while the next are on their way, so that the list does not flicker.
  matches = sought ? found.answer?.matches.filter(isWhole) ?? matches : [];
  return h('form.search', { role: 'search', onsubmit },
    h('input', {
      id: 'search', name: 'search', type: 'search', placeholder: 'Find a client', required: true,
      role: 'combobox', 'aria-label': 'Open a client or a descriptor', 'aria-keyshortcuts': '/',
      'aria-controls': 'suggestions', 'aria-expanded': String(matches.length > 0),
      'aria-activedescendant': chosen >= 0 && `suggestion-${chosen}`,
      autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false',
      oninput, onfocus: oninput, onkeydown, onblur: () => seek(''),
    }),
    h('kbd', { 'aria-hidden': 'true' }, '/'),
    h('ul', { id: 'suggestions', role: 'listbox', 'aria-label': 'Clients' }, matches.map(suggestion)));
}

const suggestion = (match, index) => h('li', {
  id: `suggestion-${index}`, role: 'option', 'aria-selected': String(index === chosen),
  // A press would otherwise take the focus from the box, and so close the list before the click.
  onmousedown: event => event.preventDefault(),
  onclick: () => open(linkTo('client', match)),
}, h('span.code', match.descriptor), shownDomains().length > 1 && h('span.quiet', match.domain));

function seek(text) {
  clearTimeout(typing);
  [sought, chosen] = [text, -1];
  queueMicrotask(redraw);
}

function oninput({ target }) {
  clearTimeout(typing);
  chosen = -1;
  typing = setTimeout(() => seek(target.value.trim()), TYPING_PAUSE_MS);
}

function onkeydown(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  chosen = Math.max(-1, Math.min(matches.length - 1, chosen + step));
  redraw();
}

function open(link) {
  byId('search').form.reset();
  seek('');
  go(link);
}

/** Opens the client's page if the text can mean only one domain. Otherwise the list of clients asks which. */
function onsubmit(event) {
  event.preventDefault();
  const text = byId('search').value.trim();
  const meant = shownDomains()
    .map(domain => ({ domain: domain.name, descriptor: descriptorOfText(domain, text) }))
    .filter(({ descriptor }) => descriptor);
  const known = meant.filter(it => matches.some(match => match.domain === it.domain && match.descriptor === it.descriptor));
  const subject = matches[chosen] ?? [meant, known].find(list => list.length === 1)?.[0];
  open(subject ? linkTo('client', subject) : linkTo('clients', { open: text }));
}

addEventListener('keydown', event => {
  const isTyping = event.target.matches('input, select, dialog *');
  if (event.key !== '/' || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  byId('search')?.focus();
});
