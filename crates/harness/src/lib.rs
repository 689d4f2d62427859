//! Ostler's harnesses: templates, their checks, tools over MCP, and deployment.
