-- A store as schema version 1 wrote it. Every later version must read it, so never change it.
PRAGMA user_version = 1;
CREATE TABLE files (
  number INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  state TEXT NOT NULL,  -- uploading, ready, or deleted and yet to be swept
  filename TEXT NOT NULL,
  purpose TEXT NOT NULL,
  model_digest TEXT NOT NULL,
  bytes INTEGER NOT NULL DEFAULT 0,
  created_at INTEGER NOT NULL,
  expires_at INTEGER NOT NULL DEFAULT 0,
  -- An upload is its chunks. A job's file is that job's rows in this state, a line each.
  batch INTEGER NOT NULL DEFAULT 0,
  row_state INTEGER NOT NULL DEFAULT 0);
CREATE INDEX files_by_batch ON files (batch);

CREATE TABLE chunks (
  file INTEGER NOT NULL,
  start INTEGER NOT NULL,
  data BLOB NOT NULL,
  UNIQUE (file, start));

CREATE TABLE batches (
  number INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  status TEXT NOT NULL,  -- as the API has it, or deleted and yet to be swept
  model TEXT NOT NULL,
  model_digest TEXT NOT NULL,
  endpoint TEXT NOT NULL,
  completion_window TEXT NOT NULL,
  input_file_id TEXT NOT NULL,
  output_file_id TEXT NOT NULL DEFAULT '',
  error_file_id TEXT NOT NULL DEFAULT '',
  output_expires_after INTEGER NOT NULL,
  error_code TEXT NOT NULL DEFAULT '',
  error_message TEXT NOT NULL DEFAULT '',
  total INTEGER NOT NULL DEFAULT 0,
  completed INTEGER NOT NULL DEFAULT 0,
  failed INTEGER NOT NULL DEFAULT 0,
  input_tokens INTEGER NOT NULL DEFAULT 0,
  cached_tokens INTEGER NOT NULL DEFAULT 0,
  output_tokens INTEGER NOT NULL DEFAULT 0,
  reasoning_tokens INTEGER NOT NULL DEFAULT 0,
  created_at INTEGER NOT NULL,
  in_progress_at INTEGER NOT NULL DEFAULT 0,
  ended_at INTEGER NOT NULL DEFAULT 0);
CREATE INDEX batches_by_status ON batches (status);
CREATE INDEX batches_by_input ON batches (input_file_id);

CREATE TABLE metadata (
  batch INTEGER NOT NULL,
  key TEXT NOT NULL,
  value TEXT NOT NULL,
  UNIQUE (batch, key));

CREATE TABLE rows (
  batch INTEGER NOT NULL,
  line INTEGER NOT NULL,
  state INTEGER NOT NULL,  -- 0 pending, 1 succeeded, 2 failed
  custom_id TEXT,          -- NULL if the line has none of its own
  endpoint TEXT NOT NULL,
  json TEXT NOT NULL,      -- the request's body while pending, then the line of the result
  UNIQUE (batch, line),
  UNIQUE (batch, custom_id));
CREATE INDEX rows_by_state ON rows (batch, state, line);

INSERT INTO files VALUES
  (1, 'file-aaaaaaaaaaaaaaaa00000001', 'ready', 'in.jsonl', 'batch', 'm1', 64, 100, 0, 0, 0),
  (2, 'file-bbbbbbbbbbbbbbbb00000002', 'ready', 'error.jsonl', 'batch_output', 'm1', 12, 102, 0, 1, 2),
  (3, 'file-cccccccccccccccc00000003', 'ready', 'output.jsonl', 'batch_output', 'm1', 13, 103, 0, 1, 1),
  (4, 'file-dddddddddddddddd00000004', 'uploading', '', 'batch', 'm1', 0, 0, 0, 0, 0);
INSERT INTO chunks VALUES
  (1, 0, X'7b22637573746f6d5f6964223a2261222c2270726f6d7074223a2278227d0a7b0a7b22637573746f'),
  (1, 40, X'6d5f6964223a2262222c2270726f6d7074223a2279227d0a'),
  (4, 0, X'7b');
INSERT INTO batches VALUES
  (1, 'batch_eeeeeeeeeeeeeeee00000001', 'in_progress', 'model m1', 'm1', '/v1/completions', '24h',
   'file-aaaaaaaaaaaaaaaa00000001', 'file-cccccccccccccccc00000003', 'file-bbbbbbbbbbbbbbbb00000002',
   0, '', '', 3, 1, 1, 7, 4, 5, 2, 101, 102, 0),
  (2, 'batch_ffffffffffffffff00000002', 'validating', 'model m1', 'm1', '', '24h',
   'file-aaaaaaaaaaaaaaaa00000001', '', '', 0, '', '', 1, 0, 0, 0, 0, 0, 0, 104, 0, 0);
INSERT INTO metadata VALUES (1, 'owner', 'zoë');
INSERT INTO rows VALUES
  (1, 1, 1, 'a', '/v1/completions', '{"result":1}'),
  (1, 2, 2, NULL, '', '{"error":2}'),
  (1, 3, 0, 'b', '/v1/completions', '{"prompt":"y"}'),
  (2, 1, 0, 'a', '/v1/completions', '{"prompt":"x"}');
