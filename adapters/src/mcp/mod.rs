//! MCP, with each profile as a tool.
