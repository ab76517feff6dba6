-- Reads three lines for each request: its headers, its body, and text that a right reply holds.
local plans, sent, threads = {}, 0, {}
wrong = 0

function setup(thread) table.insert(threads, thread) end

function init(arguments)
  local next_line = io.lines(arguments[1])
  for header_line in next_line do
    local headers = {}
    for name, value in header_line:gmatch("([^:\t]+): ([^\t]+)") do headers[name] = value end
    local before, after = next_line():match('^(.-)"ID"(.*)$')
    table.insert(plans, { headers = headers, before = before, after = after, expected = next_line() })
  end
  sent = os.time() % 100000 * 10000000
end

function request()
  sent = sent + 1
  local plan = plans[sent % #plans + 1]
  return wrk.format("POST", nil, plan.headers, plan.before .. string.format("%d", sent) .. plan.after)
end

function response(status, headers, body)
  for _, plan in ipairs(plans) do
    if status == 200 and body:find(plan.expected, 1, true) then return end
  end
  wrong = wrong + 1
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests": %d, "seconds": %f, "median_ms": %f, "p99_ms": %f, "slowest_ms": %f, "wrong": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    latency.max / 1e3, threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout))
end
