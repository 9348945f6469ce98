// One client, or any other descriptor: why it is refused, the limits that apply, what it does, and what is set for it.

import { descriptorPath } from '../../core/api.js';
import { clientOf, descriptorOfClient } from '../../core/descriptor.js';
import { h } from '../../core/dom.js';
import { watch } from '../../core/live.js';
import { domainNamed } from '../../core/session.js';
import { linkTo } from '../../core/view.js';
import { recentChangesCard } from '../../parts/changes.js';
import { clientLink } from '../../parts/links.js';
import { badge, code, columns, heading, loaded } from '../../parts/page.js';
import { currentRange } from '../../parts/range.js';
import { penaltiesCard, trafficCard, usageCard } from './activity.js';
import { creditsCards } from './credits.js';
import { limitsCard, nestedCard } from './limits.js';
import { headline, refusalsCard } from './refusals.js';
import { termsCard } from './terms.js';

/**
 * What the page is about. `client` is the descriptor's value of the domain's `client_key`, or `null`. `isClient` says
 * that the descriptor has no other entry, and so stands for all of that client's requests.
 */
function subjectOf(domain, descriptor) {
  const client = clientOf(domainNamed(domain), descriptor);
  const isClient = client !== null && descriptor === descriptorOfClient(domainNamed(domain), client);
  return { domain, descriptor, client, isClient };
}

export function clientPage(view) {
  const found = watch(descriptorPath('buckets', view));
  const activity = watch(descriptorPath('activity', view), currentRange().times, { seconds: 2 });
  const subject = subjectOf(view.domain, found.answer?.descriptor ?? view.descriptor);
  const { domain, descriptor, client, isClient } = subject;
  return [
    heading({
      above: [h('a', { href: linkTo('clients') }, 'Clients'), ` / ${domain}`],
      title: code(descriptor),
      badges: found.answer && badgesOf(found.answer),
      below: client !== null && !isClient && ['A descriptor of the client ', clientLink({ domain, client })],
    }),
    headline(subject, activity.answer),
    loaded(found, answer => columns(
      [
        limitsCard(subject, answer), refusalsCard(subject, activity), penaltiesCard(subject),
        nestedCard(subject, activity.answer), trafficCard(subject, activity),
      ],
      [
        domainNamed(domain) && termsCard(subject, answer),
        creditsCards(subject), usageCard(subject, answer),
        recentChangesCard(isClient ? { domain, client } : { domain, descriptor }),
      ])),
  ];
}

const badgesOf = ({ block, exemption, boost, override, buckets, explanation: { plan } }) => [
  plan && badge(plan.name, plan.known ? 'admitted' : 'warn'),
  block && badge('blocked', 'bad'),
  exemption && badge('exempt', 'good'),
  buckets.some(bucket => bucket.penalty?.until) && badge('penalty', 'bad'),
  boost && badge('boosted', 'good'),
  override && badge('override', 'warn'),
];
