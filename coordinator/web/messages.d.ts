// The parts of proto/quorate/v1 that the page reads. In JSON, 64-bit numbers, enums and durations are strings.

interface Disk {
  free_bytes: string;
}
interface BrokerNode {
  name: string;
  agent_url: string;
  ready: boolean;
  problem: string;
  health?: { broker_version: string; memory_used: string; memory_limit: string; data_disk?: Disk; state_disk?: Disk };
}
interface Sample {
  kind: string;
  name: string;
  measured: string;
  limit: string;
  changes: { key: string; before: string; after: string }[];
}
interface Finding {
  code: string;
  severity: string;
  summary: string;
  count: number;
  samples: Sample[];
  remedy: string;
}
interface PlannedQueue {
  name: string;
  verdict: string;
  node: string;
  messages?: string;
  bytes?: string;
  reasons: { text: string }[];
}
interface Plan {
  vhost: string;
  ready: boolean;
  findings: Finding[];
  before_upgrade: Finding[];
  queues: PlannedQueue[];
  checks: { name: string; status: string; message: string }[];
  totals?: { queues: number; migrating: number; unsuitable: number; messages?: string };
  estimated_outage?: string;
  companion_policies: string;
  limits: string[];
}
interface Run {
  id: string;
  vhost: string;
  status: string;
  phase: string;
  started_at?: string;
  outage?: string;
  fenced: boolean;
  waiting_for: string;
  error: string;
  next_command: string;
  verified: string[];
  blockers: Finding[];
  warnings: Finding[];
  kept_stages: { queue: string; reason: string }[];
  counts: {
    queues: number;
    completed_queues: number;
    messages: string;
    drained_messages: string;
    confirmed_messages: string;
  };
}
interface QueueProgress {
  name: string;
  status: string;
  step: string;
  node: string;
  error: string;
  messages: string;
  drained_messages: string;
  confirmed_messages: string;
}
interface Update {
  run: Run;
  queues: QueueProgress[];
}
