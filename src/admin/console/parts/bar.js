// The bar at the top: the sections, the search for a client, and the operator's own switches.

import { forgetToken } from '../core/api.js';
import { h } from '../core/dom.js';
import { isPaused, restart, togglePause } from '../core/live.js';
import { domains } from '../core/session.js';
import { theme, toggleTheme } from '../core/theme.js';
import { currentView, go, linkTo, onlyDomain } from '../core/view.js';
import { dismissToast } from '../forms/toast.js';
import { button, select } from './page.js';
import { searchBox } from './search.js';

const SECTIONS = [
  ['', 'Overview'], ['clients', 'Clients'], ['rules', 'Rules'], ['pools', 'Pools'], ['usage', 'Usage'],
  ['nodes', 'Nodes'], ['audit', 'Audit log'],
];

export const brand = () =>
  h('a.brand', { href: linkTo('') }, h('img', { src: 'console/icon.svg', alt: '', width: 26, height: 26 }), 'Weir');

export const bar = (section, caller) => [
  brand(),
  h('nav', { 'aria-label': 'Sections' }, SECTIONS.map(([page, title]) =>
    h('a', { href: linkTo(page), 'aria-current': page === section && 'page' }, title))),
  domainFilter(section),
  searchBox(),
  h('div.actions',
    button(isPaused() ? 'Resume' : 'Pause', togglePause, { id: 'pause', class: isPaused() && 'primary' }),
    button(theme() === 'dark' ? 'Light' : 'Dark', toggleTheme, { id: 'theme' }),
    caller?.name && button('Sign out', signOut, { id: 'sign-out' })),
  caller?.name && h('span.caller', { id: 'caller' }, h('b', caller.name), caller.role === 'read' ? 'read only' : 'can write'),
];

/** Choosing a domain on the page of one client, rule or pool leads to that domain's list of them. */
function domainFilter(section) {
  const names = [...new Set([...domains().map(({ name }) => name), onlyDomain()])].filter(Boolean);
  const onchange = ({ target }) => {
    const { page, range, from, to, list } = currentView();
    go(linkTo(section ?? '', { only: target.value, ...(page === section && { range, from, to, list }) }));
  };
  return names.length > 1 && select([['', 'All domains'], ...names.map(name => [name, name])], {
    id: 'only-domain', 'aria-label': 'Domain', value: onlyDomain() ?? '', onchange,
  });
}

function signOut() {
  forgetToken();
  dismissToast();
  restart();
}
