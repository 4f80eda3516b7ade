{
  "log": "bank.log",
  "tools": [
    {"name": "balance", "description": "Shows the balance 余额", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}},
    {"name": "note", "description": "Writes a note", "inputSchema": {"type": "object"}},
    {"name": "pay", "description": "Sends money", "inputSchema": {"type": "object"}}
  ]
}
