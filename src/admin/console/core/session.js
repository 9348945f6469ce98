// What every page needs to know: the node's status, the domains, and what the token may do.

import { watch } from './live.js';
import { onlyDomain } from './view.js';

export const watchStatus = () => watch('status', { scope: 'fleet' });
export const watchCaller = () => watch('whoami', {}, { seconds: 10 });

export const canWrite = () => watchCaller().answer?.role === 'write';
export const domains = () => watchStatus().answer?.rules.domains ?? [];
export const domainNamed = name => domains().find(domain => domain.name === name);
export const shownDomains = () => domains().filter(({ name }) => name === (onlyDomain() ?? name));
