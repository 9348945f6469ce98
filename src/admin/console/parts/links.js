// Links to the pages of clients, rules and pools. They keep the range of time that is being looked at.

import { descriptorOfClient, isWhole } from '../core/descriptor.js';
import { h } from '../core/dom.js';
import { domainNamed } from '../core/session.js';
import { currentView, linkTo } from '../core/view.js';

function linkInRange(page, parameters) {
  const { range, from, to } = currentView();
  return linkTo(page, { ...parameters, range, from, to });
}

/** Takes anything with a `domain`, and a `descriptor` or a `client`. */
export function clientLink({ domain, descriptor, client, is_cut, is_hidden }) {
  const text = descriptor ?? descriptorOfClient(domainNamed(domain), client);
  if (domain && text && !is_hidden && isWhole({ descriptor: text, is_cut })) {
    return h('a.code', { href: linkInRange('client', { domain, descriptor: text }) }, text);
  }
  return h('span.code', { title: 'This name is cut or hidden, so it has no page.' }, text ?? client);
}

export const ruleLink = (rule, title = rule) => h('a', { href: linkInRange('rule', { rule }) }, title);

export const poolLink = ({ domain, descriptor }) =>
  h('a.code', { href: linkInRange('pool', { domain, descriptor }) }, descriptor);
