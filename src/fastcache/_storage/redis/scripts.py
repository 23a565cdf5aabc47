"""The Lua scripts. Each takes many keys, and on a cluster one, and touches no other.

Those on entries share a convention. ARGV[1] is random, and new for each attempt. ARGV[2] is this
process's id. ARGV[3] holds a record of fixed size for each key: the 16 bytes that show a value to be
ours, a letter, and the script's own part. envelope.py has the layout of the values, whose offsets
count from 1 here.

A mark's time to live also says whether its caller is alive. It is IDLE_MS, and the caller keeps
topping it up by a lease, so a call whose process has died ends by itself.
"""

import re

from ..calls import LEASE_SECONDS
from .envelope import MARK_SIZE

IDLE_MS = 15 * 60 * 1000

# Redis does not say which command of a script it refused, so `call` adds that.
_CALL = """
local function check(reply, command)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not reply.err:find('WRONGTYPE') then error({err = reply.err .. ' command=' .. command}) end
end
local function call(command, ...) return check(redis.pcall(command, ...), command) end
"""


def _script(source: str) -> bytes:
    """Redis hashes the text at each call, so it goes without its indentation."""
    return re.sub(r"\n\s*", "\n", _CALL + source).encode()


def _for_each_key(body: str, first: str = "") -> bytes:
    return _script(f"""
local nonce, me, width = ARGV[1], ARGV[2], #ARGV[3] / #KEYS
local IDLE, CALLING = {IDLE_MS}, {IDLE_MS + 1000 * LEASE_SECONDS}
local NOBODY = ('\\0'):rep(8)
local function is_ours(value, owner) return value:sub(1, 3) == 'FCE' and value:sub(5, 20) == owner end
local function is_mark(value) return value:byte(4) == 2 and value:byte(29) == 0 end
local function new_mark(owner, tags, caller) return 'FCE\\2' .. owner .. nonce .. '\\0' .. tags .. caller end
local function is_calling(left) return left > IDLE and left <= CALLING end
local function head_of(name, owner)
  local head = call('GETRANGE', name, 0, {MARK_SIZE - 1})
  return head and is_ours(head, owner) and head
end
local function step(i, name)
{first}
  local record = ARGV[3]:sub((i - 1) * width + 1, i * width)
  local owner, letter, own = record:sub(1, 16), record:sub(17, 17), record:sub(18)
{body}
end
local replies = {{}}
for i, name in ipairs(KEYS) do replies[i] = step(i, name) or false end
return replies
""")


# Given an Intent and tags. It replies with an entry; or its size, if that is over ARGV[4]; or `M`
# and a token; or `B` and a token, if another process is calling. A mark with other tags gives no token,
# since a purge of ours would leave it. A server that refuses writes still serves the reads.
READ = _for_each_key(
    first=f"""
  local size = redis.pcall('STRLEN', name)
  if type(size) == 'table' then return check(size, 'STRLEN') end
  if size > {MARK_SIZE} and (ARGV[4] == '0' or size > tonumber(ARGV[4])) then return size end""",
    body="""
  if size == 0 then
    if letter == 'L' then return end
    local calls = letter == 'C'
    local mark = new_mark(owner, own, calls and me or NOBODY)
    local done = redis.pcall('SET', name, mark, 'NX', 'PX', calls and CALLING or IDLE)
    return done and done.ok and 'M' .. nonce
  end
  local value = call('GET', name)
  if not is_ours(value, owner) then return end
  if not is_mark(value) then return value end
  if letter == 'L' then return end
  local token, left = value:sub(30, 93) == own and value:sub(21, 28) or '', call('PTTL', name)
  if is_calling(left) and value:sub(94) ~= me and value:sub(94) ~= NOBODY then return 'B' .. token end
  if letter == 'C' then
    redis.pcall('SET', name, value:sub(1, 93) .. me, 'PX', CALLING)
  elseif left < IDLE then
    redis.pcall('PEXPIRE', name, IDLE)
  end
  return 'M' .. token
""",
)

# Takes a token for a write that has none, given tags, and `R` if it may replace an entry.
CLAIM = _for_each_key("""
  local head = head_of(name, owner)
  if not head then
    return call('SET', name, new_mark(owner, own, NOBODY), 'NX', 'PX', IDLE) and nonce
  end
  if not is_mark(head) and letter ~= 'R' then return end
  if head:byte(4) ~= 2 or head:sub(30, 93) ~= own then
    return call('SET', name, new_mark(owner, own, NOBODY), 'PX', IDLE) and nonce
  end
  if is_mark(head) and call('PTTL', name) < IDLE then call('PEXPIRE', name, IDLE) end
  return head:sub(21, 28)
""")

# Given a token and a time to live, it writes ARGV[3 + i] if the token is still there. Otherwise
# `R` removes the value, and `E` ends this process's call.
FILL = _for_each_key("""
  local head, value = head_of(name, owner), ARGV[3 + i]
  if not head then return end
  if value ~= '' and head:sub(21, 28) == own:sub(1, 8) then
    return call('SET', name, value, 'PX', own:sub(9):match('%d+')) and 1
  end
  if value ~= '' and head:sub(21, 28) == value:sub(21, 28) then return 1 end -- by an earlier attempt
  if letter == 'R' then
    call('UNLINK', name)
  elseif letter == 'E' and is_mark(head) and head:sub(94) == me then
    call('PEXPIRE', name, IDLE)
  end
""")

# Renews this process's calls, and replies 1 where another process is calling.
RENEW = _for_each_key("""
  local head = head_of(name, owner)
  if not head or not is_mark(head) then return end
  if head:sub(94) ~= me then return is_calling(call('PTTL', name)) and 1 end
  if letter == 'R' then call('PEXPIRE', name, CALLING) end
""")

# Removes what the filter in ARGV[4] covers, and replies 1 for each entry. Version 1 has no tag for
# a key or a user, and an unknown version none that can be read, so there it removes what may match.
REMOVE = _for_each_key("""
  local head, none = head_of(name, owner), NOBODY .. NOBODY
  if not head then return end
  local tags = head:byte(4) == 2 and head:sub(30, 93) or ''
  if head:byte(4) == 1 and #head >= 92 then
    local either = head:sub(61, 76) == none and none .. none or ARGV[4]:sub(17, 48)
    tags = head:sub(61, 76) .. either .. head:sub(77, 92)
  end
  for at = 1, #tags == 64 and 64 or 0, 16 do
    local wanted = ARGV[4]:sub(at, at + 15)
    if wanted ~= none and wanted ~= tags:sub(at, at + 15) then return end
  end
  call('UNLINK', name)
  return not is_mark(head) and 1
""")

# Runs every command that the other scripts need, on a scratch key.
PROBE = _for_each_key("""
  call('SET', name, '', 'PX', 1000)
  call('STRLEN', name) call('GET', name) call('GETRANGE', name, 0, 0) call('PTTL', name)
  call('UNLINK', name)
  call('XADD', name, '*', 'event', '')
  call('PEXPIRE', name, 1000)
  call('XRANGE', name, '-', '+') call('XREVRANGE', name, '+', '-') call('XTRIM', name, 'MINID', 0)
  call('UNLINK', name)
""")

# The log. ARGV[1] is the least id to use, and the events follow. An id is the last one, plus 2 KiB,
# plus the event's size, so keeping the last 16 MiB of ids keeps 4,096 events and 8 MiB of them.
# XTRIM comes first because a full Redis lets a script finish once it has begun to write.
APPEND = _script("""
local last = call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
local id = last and tonumber(last[1]:match('%d+')) or 0
call('XTRIM', KEYS[1], 'MINID', '~', string.format('%.0f', math.max(id - 2^24, 0)))
if id < 2^52 then id = tonumber(ARGV[1]) end
for i = 2, #ARGV do
  id = id + 2048 + #ARGV[i]
  call('XADD', KEYS[1], string.format('%.0f-0', id), 'event', ARGV[i])
end
return not last and {string.format('%.0f-0', id), {'event', ARGV[#ARGV]}}
""")
EVENTS_FROM = _script("return call('XRANGE', KEYS[1], ARGV[1], '+')")
LAST_EVENT = _script("return call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1] or false")
